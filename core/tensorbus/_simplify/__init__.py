"""Bring a model into the one form that every device sees."""

from tensorbus._simplify.inference import infer_node
from tensorbus._simplify.parts import Parts, parts_of
from tensorbus._simplify.pipeline import simplify

__all__ = ["Parts", "infer_node", "parts_of", "simplify"]
