"""Layers that hold another, and at inference only call it."""

from typing import Any

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.call import Call
from nnexport.formats.keras.converters import converter_of, variables_of
from nnexport.formats.keras.converters.table import converts
from nnexport.formats.keras.network import Spec
from nnexport.graph import DType
from nnexport.layers import Connection


def _variables(config: dict[str, Any]) -> list[str]:
    """The wrapper holds the kernel once more."""
    return [*(f"layer/{name}" for name in variables_of(Spec(config["layer"]))), "kernel_alias", "vector_u"]


@converts("SpectralNormalization", reads="layer!", idle="power_iterations!", variables=_variables)
def spectral_normalization(call: Call) -> list[Connection]:
    """Training has left the kernel normalized."""
    call.require_inference()
    if call.port(call.x).dtype is not DType.FLOAT32:
        raise NotSupportedError("cuts its results to the integer type of its input", fix="give it a float32 input")
    spec = Spec(call.settings["layer"])
    inner = Call(call.draft, spec, call.name)
    inner.bind([call.x], {}, call.distributed)
    inner.read_weights = lambda: {
        name.removeprefix("layer/"): values for name, values in call.weights.items() if "/" in name
    }
    return converter_of(spec).run(inner)
