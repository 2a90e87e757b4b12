"""The experiments of Jürgens et al. (2024), and the same tests on your own data."""
