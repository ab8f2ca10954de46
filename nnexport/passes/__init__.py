"""Rewrites of the float op graph."""

from nnexport.graph.memory import memory_profile
from nnexport.passes.legalizing import legalize
from nnexport.passes.optimizing import optimize
from nnexport.passes.scheduling import schedule

__all__ = ["legalize", "memory_profile", "optimize", "schedule"]
