"""Checks of the library and of the paper's claims; `evidential verify` runs them.

The modules `laws` and `strategies` are public, and so is what the manual imports to write a claim.
"""

from evidential_math import _moved

_moved.forward(__name__)
