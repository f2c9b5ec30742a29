"""Candidate windows, from selective search or from a learned head."""
