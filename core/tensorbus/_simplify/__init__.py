"""Simplification: rewrites a model into the canonical form that every device sees."""

from tensorbus._simplify.inference import infer_node
from tensorbus._simplify.inputs import inputs_with_defaults
from tensorbus._simplify.naming import make_names_unique
from tensorbus._simplify.parts import Parts, parts_of
from tensorbus._simplify.pipeline import simplify

__all__ = ["Parts", "infer_node", "inputs_with_defaults", "make_names_unique", "parts_of", "simplify"]
