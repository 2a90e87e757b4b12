"""The claims that the library computes what it says."""
