"""Naming the species from the features of an animal's crops."""

from prcnn_jax.classify.linear import Classifier, classify

__all__ = ["Classifier", "classify"]
