"""The ways to train the members of a shard. They follow the same steps, up to rounding."""
