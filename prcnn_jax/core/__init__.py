"""What every layer shares: boxes, records, settings, errors, photos and devices."""
