"""Compiles and runs a known subgraph as a list of tasks, which GraphEngine calls a DaVinci model.

A subgraph is known if all its shapes follow from those of its inputs. Its tasks work on two blocks of memory:
one for feature maps and one for weights.
"""
