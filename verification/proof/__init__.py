"""Exact proofs: the library's code is run on symbols, and compared with the derivation."""
