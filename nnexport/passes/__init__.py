"""Rewrites of the float op graph."""

from nnexport.passes.aliasing import guard_shared_memory
from nnexport.passes.legalizing import legalize
from nnexport.passes.memory import memory_profile, schedule
from nnexport.passes.optimizing import optimize

__all__ = ["guard_shared_memory", "legalize", "memory_profile", "optimize", "schedule"]
