"""A node takes the first expansion that applies and whose own ops can be made legal, so the cheaper come first."""

from nnexport.passes.legalizing import activations, arithmetic, images, movement, ranks, reductions, weighted, windows

EXPANSIONS = [
    expansion
    for family in (ranks, windows, weighted, images, movement, reductions, activations, arithmetic)
    for expansion in family.EXPANSIONS
]
