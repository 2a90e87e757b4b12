"""Scores a trained model's predictions against labels and the reference, and calibrates them."""

from .calibration import Calibration, calibrate
from .run import Evaluation, evaluate

__all__ = ["Calibration", "Evaluation", "calibrate", "evaluate"]
