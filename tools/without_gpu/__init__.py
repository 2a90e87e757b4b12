"""Examines the CUDA path on a machine that has no GPU."""
