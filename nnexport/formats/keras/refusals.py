"""Everything that stops a model, in one message."""

import re

from nnexport.errors import NotSupportedError
from nnexport.formats.keras.network import NeedsCode, Spec


class Refusals(NotSupportedError):
    refused: tuple[tuple[Spec, NotSupportedError], ...] = ()


class RefusalsForCode(Refusals, NeedsCode):
    pass


def joined(refused: list[tuple[Spec, NotSupportedError]]) -> Refusals:
    """Layers that are refused for the same reason are listed together, and a remedy follows the last that it suits."""
    refusals = [refusal for _, refusal in refused]
    by_fix: dict[str, dict[str, dict[str, None]]] = {}
    for refusal in refusals:
        where = ": ".join(refusal.places) or "the model"
        by_fix.setdefault(refusal.fix, {}).setdefault(refusal.cause, {})[where] = None
    *others, (last, fix) = [
        ("; ".join(f"{', '.join(places)}: {cause}" for cause, places in causes.items()), fix)
        for fix, causes in by_fix.items()
    ]
    kind = RefusalsForCode if any(isinstance(refusal, NeedsCode) for refusal in refusals) else Refusals
    error = kind(". Also ".join([*map("; ".join, others), last]), fix)
    error.refused = tuple(refused)
    return error


def gist(error: BaseException) -> str:
    """Of an error in the user's code. Keras wraps it in the name and the arguments of each layer around it."""
    while error.__context__ and "could not be deserialized properly" in str(error):
        error = error.__context__
    text = re.split("Arguments received by|Call arguments received|Full object config", str(error))[0]
    words = re.sub(r"\x1b\[\d+m", "", text).split()
    return f"{type(error).__name__}: {' '.join(words)[:300]}"
