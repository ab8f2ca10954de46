"""The only door to an interpreter."""

from nnexport.runtime.interpreters import KERNELS
from nnexport.runtime.runner import Runner

__all__ = ["KERNELS", "Runner"]
