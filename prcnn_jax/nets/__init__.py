"""Backbones, their weights and their fine-tuning."""
