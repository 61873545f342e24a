"""Recipes, which decompose an operator into simpler ones, its parts, for a device that refuses it whole.

An operator has one or more recipes, best first. A part may have recipes of its own, so each recipe
uses the most natural operators and leaves the rest to theirs.
"""

from tensorbus._ops.definition import Recipe
from tensorbus._ops.parts import activations, arithmetic, movement, norms, products, reductions, windows
from tensorbus._ops.parts.geometry import GEOMETRY

__all__ = ["GEOMETRY", "RECIPES"]

RECIPES: dict[str, tuple[Recipe, ...]] = {
    name: recipes
    for family in (activations, arithmetic, movement, norms, products, reductions, windows)
    for name, recipes in family.RECIPES.items()
}
