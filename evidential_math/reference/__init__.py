"""The reference distribution."""
