"""Compiles a subgraph to the hardware's layers: lowers it in real numbers, finds ranges, and quantises."""
