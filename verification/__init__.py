"""Checks of the library and of the paper's claims; `evidential verify` runs them.

The modules `laws` and `strategies` are public. The others are internal.
"""
