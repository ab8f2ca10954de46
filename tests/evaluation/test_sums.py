import numpy as np

from nnexport.evaluation.sums import ExactSum


def total(*groups):
    exact = ExactSum()
    for group in groups:
        exact.add(np.array(group))
    return exact.total


def test_grouping_loses_nothing():
    assert total([1e30, 1.0], [1e-30], [-1e30], [-1.0]) == 1e-30


def test_what_is_not_finite_shows():
    assert total([np.inf], [1.0]) == total([1e308, 1e308]) == np.inf
    assert np.isnan(total([np.inf], [-np.inf]))
