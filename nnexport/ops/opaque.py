"""Any operator that nnexport does not model. It is carried from file to file as it was found."""

from typing import TYPE_CHECKING

from nnexport.graph import DType, Node, Op, Target
from nnexport.ops.base import MANY


class Opaque(Op):
    """Has no shape rule, so nodes are made with `Graph.insert`."""

    name: str  # the builtin operator's name, or a custom op's own
    stored_version: int = 1
    arity = (0, MANY)

    if not TYPE_CHECKING:  # an instance's code, where other ops have a class's
        code = property(lambda self: self.name)

    def version(self, node: Node) -> int:
        return self.stored_version

    def unsupported(self, node: Node, target: Target, dtype: DType) -> str | None:
        if target is Target.LITERT and dtype not in (DType.INT8, DType.INT16, DType.UINT8):
            return None
        return f"nnexport does not know how {target} runs {self.code} in {dtype}"
