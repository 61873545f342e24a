"""Operator fusion: replaces the nodes that exporters write for one operator with that operator."""

from tensorbus._simplify.fusions.driver import fuse

__all__ = ["fuse"]
