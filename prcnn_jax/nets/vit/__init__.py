"""DINOv2: its architecture and its weights."""
