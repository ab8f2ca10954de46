"""Sums that do not depend on the order or the grouping of their terms."""

import math

import numpy as np

from nnexport.graph import Array


class ExactSum:
    """Holds the exact total as a few floats, however many terms it is given."""

    def __init__(self) -> None:
        self._parts: list[float] = []
        self._beyond = 0.0  # the sum of the terms that are not finite

    def add(self, values: Array) -> None:
        finite = np.isfinite(values)
        self._beyond += sum(values[~finite].tolist())
        terms, self._parts = self._parts + values[finite].tolist(), []
        try:
            while part := math.fsum(terms):
                self._parts.append(part)
                terms.append(-part)
        except OverflowError:
            self._beyond += sum(terms)

    @property
    def total(self) -> float:
        return self._beyond + math.fsum(self._parts)
