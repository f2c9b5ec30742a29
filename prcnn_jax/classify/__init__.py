"""Naming the species from the features of an animal's crops."""

from prcnn_jax.classify.fit import cross_validate, fit_classifier
from prcnn_jax.classify.linear import Classifier, classify

__all__ = ["Classifier", "classify", "cross_validate", "fit_classifier"]
