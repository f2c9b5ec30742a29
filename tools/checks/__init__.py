"""The steps of `tools/gpu_check.py` that test, and do not time. Each takes the platform."""
