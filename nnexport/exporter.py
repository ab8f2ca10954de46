"""The visitor between layers and outputs."""

from enum import Enum
from typing import Any, Protocol

from nnexport.errors import NotSupportedError
from nnexport.graph import Node
from nnexport.lowering import Lowering
from nnexport.properties import string_pairs


class ExportMethod(Enum):
    STRING_VECTOR = "string_vector"  # (key, value) pairs
    TFLITE = "tflite"  # nodes of the op graph
    UNDEFINED = "undefined"


class Exportable(Protocol):
    """What the exporter needs of a layer."""

    @property
    def type_name(self) -> str: ...

    def emit(self, props: Any, lowering: Lowering | None) -> list[Node]: ...


class Exporter:
    """Collects what layers hand it. Ops join the graph of `lowering`; without one, each layer stands alone."""

    def __init__(self, lowering: Lowering | None = None) -> None:
        self._lowering = lowering
        self._results: dict[ExportMethod, list[Any]] = {}

    def save_result(self, props: Any, method: ExportMethod, layer: Exportable | None = None) -> None:
        """Add one property tuple of `layer` to the result of `method`."""
        result: list[Any]
        if method is ExportMethod.STRING_VECTOR:
            result = string_pairs(props)
        elif method is ExportMethod.TFLITE and layer is not None:
            result = layer.emit(props, self._lowering)
        elif method is ExportMethod.TFLITE:
            raise NotSupportedError(f"{type(props).__name__} alone has no TFLite form", fix="pass its layer too")
        else:
            raise _undefined(method, f" for {layer.type_name if layer else type(props).__name__}")
        self._results.setdefault(method, []).extend(result)

    def get_result(self, method: ExportMethod) -> list[Any] | None:
        """Hand over and clear what `method` has collected; None if nothing was exported."""
        if method not in (ExportMethod.STRING_VECTOR, ExportMethod.TFLITE):
            raise _undefined(method)
        return self._results.pop(method, None)


def _undefined(method: object, subject: str = "") -> NotSupportedError:
    return NotSupportedError(
        f"the export method {method} is not supported{subject}",
        fix="use ExportMethod.STRING_VECTOR or ExportMethod.TFLITE",
    )
