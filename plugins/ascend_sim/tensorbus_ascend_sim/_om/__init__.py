"""The `.om` file format: its container, its messages, and what it says of a model."""
