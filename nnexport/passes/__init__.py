"""Rewrites of the float op graph."""

from nnexport.passes.legalizing import legalize
from nnexport.passes.optimizing import optimize
from nnexport.passes.scheduling import schedule

__all__ = ["legalize", "optimize", "schedule"]
