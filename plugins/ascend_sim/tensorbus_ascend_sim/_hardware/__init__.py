"""The simulated card: the figures of each chip, and its AI CPU."""
