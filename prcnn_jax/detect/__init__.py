"""Part detectors, geometric priors and the search that joins them."""
