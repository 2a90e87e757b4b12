"""Cancellation-free special functions. Internal: the names here may change in any release."""
