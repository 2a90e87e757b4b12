"""The statements of Jürgens et al. (2024), and what follows from them."""
