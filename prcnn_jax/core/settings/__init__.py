"""Frozen, typed settings, a section for each stage."""
