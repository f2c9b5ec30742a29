"""Part-based R-CNN in JAX."""
