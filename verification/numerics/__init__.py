"""Numerical checks: the mpmath oracle, the accuracy contract, Monte Carlo and search."""
