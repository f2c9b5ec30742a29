"""The trained pieces composed: pure functions from pixels to boxes and classes."""
