"""Data sets: readers, checks, splits and the input pipeline."""
