"""Puts the questions of Jürgens et al. (2024) to any second-order loss, by examining its risk."""

from .audit import LossAudit, audit_loss
from .finding import Finding
from .probe import LossError

__all__ = ["Finding", "LossAudit", "LossError", "audit_loss"]
