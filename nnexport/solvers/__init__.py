"""Searches over plans."""

from nnexport.solvers.dumper import Dumper
from nnexport.solvers.solution import Observer, Solution, Trial
from nnexport.solvers.solve import find_solution

__all__ = ["Dumper", "Observer", "Solution", "Trial", "find_solution"]
