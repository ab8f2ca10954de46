"""All expansions, in the order in which they are tried.

A node takes the first that does not decline and whose own ops can all be made legal, so the cheaper come first. An
expansion runs only on a node that is not legal as it stands, and its docstring names any further conditions.
"""

from nnexport.passes.legalizing import (
    activations,
    angles,
    arithmetic,
    fake_quant,
    images,
    indexing,
    logic,
    movement,
    ranks,
    reductions,
    spectra,
    sums,
    weighted,
    whole_numbers,
    windows,
)

_FAMILIES = (
    ranks,
    windows,
    weighted,
    images,
    indexing,
    movement,
    logic,
    sums,
    spectra,
    angles,
    fake_quant,
    reductions,
    activations,
    arithmetic,
    whole_numbers,
)
EXPANSIONS = [expansion for family in _FAMILIES for expansion in family.EXPANSIONS]
