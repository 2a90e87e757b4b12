"""Numerical checks: the exact oracle, the accuracy contract, Monte Carlo and search."""
