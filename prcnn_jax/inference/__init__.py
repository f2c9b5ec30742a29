"""From photos to answers: the one path of prediction, evaluation and training."""
