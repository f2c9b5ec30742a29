"""AlexNet: its architecture, its fast operations, and its weights."""
