"""Fine-tuning a backbone on one part's crops."""
