"""The benchmarks that ``evidential bench`` runs."""
