"""The only door to an interpreter."""

from nnexport.runtime.arena import micro_arena_bytes
from nnexport.runtime.interpreters import KERNELS
from nnexport.runtime.runner import Runner

__all__ = ["KERNELS", "Runner", "micro_arena_bytes"]
