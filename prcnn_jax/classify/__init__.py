"""Naming the species from the features of an animal's parts."""

from prcnn_jax.classify.crops import crop_boxes, training_view
from prcnn_jax.classify.fit import cross_validate, fit_classifier
from prcnn_jax.classify.linear import Classifier, Verdict, classify

__all__ = [
    "Classifier",
    "Verdict",
    "classify",
    "crop_boxes",
    "cross_validate",
    "fit_classifier",
    "training_view",
]
