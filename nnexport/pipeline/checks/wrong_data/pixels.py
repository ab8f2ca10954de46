"""What the range of the pixels alone shows: beside a model's own rescaling, or beside the user's `--preprocess`."""

import numpy as np

from nnexport.pipeline.checks.wrong_data.sample import AS_STORED, Finding, Sample, divisor_of, preprocess_text, span

_PIXEL_DIVISORS = (255, 256, 127.5, 128)
# The brightest of many 8-bit pixels is above the first, which standardized ones are not, and the second leaves room
# for the overshoot of resizing.
_DIMMEST, _BRIGHTEST = 8, 300


def by_rescaling(sample: Sample) -> Finding | None:
    """A model that starts by dividing by 255 takes pixels from 0 to 255."""
    layer = _rescaling_layer(sample)
    if layer is None or not sample.may_be_signal:
        return None
    if _DIMMEST < sample.given_range.high < _BRIGHTEST:
        return Finding()
    problem = (
        f"does not suit the model: {sample.slot} gets values {span(sample.given_range)}, but layer '{layer}' rescales "
        "pixels from 0 to 255 itself"
    )
    for text in sample.conventions():
        low, high = sample.range_with(text)
        if low > -1 and _DIMMEST < high < _BRIGHTEST:
            return Finding(f"{problem}; {sample.advice(text)}")
    return Finding(f"{problem}; give them unscaled")


def by_stored_range(sample: Sample) -> Finding | None:
    """For a model that tells nothing. A scaling is only proposed here, since there is nothing to try it on."""
    stored = sample.stored_range
    if not sample.may_be_signal or stored.low < -1.01 or stored.high == stored.low:
        return None
    found = f"has pixels {span(stored)} for {sample.slot}"
    if sample.slot.steps is None:
        if not (sample.dataset.source.integers[sample.main] and stored.low >= 0 and stored.high > 1):
            return None
        usual = preprocess_text(1 / 255 if stored.high <= 255 else 1 / 65535)
        return Finding(
            f"has integer pixels {span(stored)} for {sample.slot}, and there is no --preprocess; give the scaling of "
            f"training, such as --preprocess '{usual}', or '{AS_STORED}' if the model takes them as they are"
        )
    factors = [operand for operation, operand in sample.slot.steps if operation is np.multiply]
    divisor = round(1 / float(factors[0].flat[0]), 1) if factors and factors[0].flat[0] else 1.0
    if _is_near(divisor, _PIXEL_DIVISORS) and stored.high <= 1.01 and not sample.dataset.source.integers[sample.main]:
        return Finding(
            f"{found}, which --preprocess divides by {divisor:g} as if they were 8-bit; scale them only once"
        )
    if _is_near(divisor, _PIXEL_DIVISORS) and stored.high > 255 * 4:
        return Finding(f"{found}, more than 8 bits hold; for 16 bits, use {preprocess_text(1 / (257 * divisor))}")
    if _is_near(divisor / 257, _PIXEL_DIVISORS) and stored.low >= 0 and stored.high <= 255.5:
        return Finding(f"{found}, which were read as 8 bits; use {preprocess_text(257 / divisor)}")
    return None


def _rescaling_layer(sample: Sample) -> str | None:
    node = sample.first_op()
    divisor = divisor_of(node)
    is_for_pixels = divisor is not None and divisor.size == 1 and _is_near(divisor.item(), _PIXEL_DIVISORS)
    return node.label if node and is_for_pixels else None


def _is_near(value: float, choices: tuple[float, ...]) -> bool:
    return bool(np.isclose(value, choices, rtol=0.005).any())
