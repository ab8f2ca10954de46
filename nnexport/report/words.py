"""How figures and names are written for people, on the terminal and on the page alike."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nnexport.report.facts import Port

if TYPE_CHECKING:
    from nnexport.evaluation import Share

_EXACT = 200  # the evaluator's ceiling, in decibels


def size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    return f"{count / 2**10:.1f} KiB" if count < 2**20 else f"{count / 2**20:,.2f} MiB"


def amount(count: int) -> str:
    for unit, name in ((10**9, "G"), (10**6, "M")):
        if count >= unit:
            return f"{count / unit:.3g} {name}"
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decibels(ratio: float) -> str:
    return "exact" if ratio >= _EXACT else f"{ratio:.1f} dB"


def number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"


def share(part: "Share") -> str:
    """With its 95% interval."""
    return f"{part.value:.1%} ({100 * part.low:.0f}-{part.high:.0%})"


def shapes(each: Iterable[tuple[int, ...]]) -> str:
    texts = ["x".join(map(str, shape)) or "scalar" for shape in each]
    return f"{len(texts)} of {texts[0]}" if len(texts) > 2 and len(set(texts)) == 1 else ", ".join(texts)


def port(tensor: Port) -> str:
    text = f"{tensor.name}: {tensor.dtype} {shapes([tensor.shape])}"
    return text if tensor.scale is None else f"{text}, scale {tensor.scale:.6g}, zero point {tensor.zero_point}"


def name(layer: str) -> str:
    """TensorFlow's converter joins the names of all that it fuses with `;`. The short form is a glob for --set."""
    first, _, rest = layer.partition(";")
    return f"{first};*" if first and rest else layer


def printable(text: str) -> str:
    """A name from a model file must not move the cursor, start a line or fail to encode."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
