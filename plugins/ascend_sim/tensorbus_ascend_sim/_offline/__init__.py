"""Builds offline models (`.om` files) as `atc` does, and loads them or their twins."""
