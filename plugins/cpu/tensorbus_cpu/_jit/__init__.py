"""The `jit` tier, which compiles a subgraph into a list of calls to generated kernels."""
