"""A few records, as they were given and as each likely `--preprocess` would make them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnexport import ops
from nnexport.analysis.interval import Interval
from nnexport.analysis.subgraphs import exposing
from nnexport.analysis.walks import reads_of
from nnexport.datasets import Dataset, open_dataset
from nnexport.formats.tflite import is_quantized
from nnexport.graph import Array, Constant, DType, Graph, Node, Op, Target, Tensor
from nnexport.pipeline.targeting import legalize_float
from nnexport.runtime import Runner

_RECORDS = 64  # more would tell a weak classifier from chance more surely, and slow down every export
_FEWEST_PIXELS = 64  # a smaller input is taken for a row of a table
_MOST_LISTED = 32  # numbers for one key of a --preprocess that is still worth pasting
_IMAGENET_MEAN, _IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_CAFFE_MEAN = np.array([123.68, 116.779, 103.939])
AS_STORED = "scale=1"


class Finding(NamedTuple):
    """What one kind of evidence says. A check gives None in its place if it cannot tell."""

    problem: str = ""  # a sentence without its subject; empty if the data is right


class Sample:
    def __init__(self, graph: Graph, dataset: Dataset) -> None:
        self.graph, self.dataset = graph, dataset
        records = dataset.glimpse(min(_RECORDS, 8 * dataset.block_length()))
        self.given, self.labels, self.length = records.inputs, records.labels, records.length
        # --preprocess acts on all inputs of real values alike. The largest is the one that it is usually meant for.
        real = [index for index, slot in enumerate(dataset.slots) if not slot.whole_numbers]
        self.main = max(real, key=lambda index: dataset.slots[index].size, default=0)
        self.slot = dataset.slots[self.main]
        self._real_inputs = len(real)

    @cached_property
    def stored(self) -> list[Array]:
        return [slot.before_preprocessing(values) for slot, values in zip(self.dataset.slots, self.given)]

    @property
    def stored_range(self) -> Interval:
        return _range_of(self.stored[self.main])

    @property
    def given_range(self) -> Interval:
        return _range_of(self.given[self.main])

    @property
    def may_be_signal(self) -> bool:
        """Whether the main input may be an image or a recording, which are scaled by convention."""
        return not self.slot.whole_numbers and self.slot.size >= _FEWEST_PIXELS

    def first_op(self) -> Node | None:
        """The op that computes with the main input's values, if there is only one."""

        def keeps_values(node: Node, _: Tensor) -> bool:
            return isinstance(node.op, ops.Movement | ops.Cast | ops.ResizeBilinear | ops.ResizeNearestNeighbor)

        readers = [read.reader for read in reads_of(self.graph, self.slot.tensor, keeps_values) if not read.passes_on]
        return readers[0] if len(readers) == 1 else None

    def runner(self, outputs: Sequence[Tensor]) -> Runner:
        """For the part of the model that ends in these tensors."""
        part = exposing(self.graph, outputs)
        part.prune()
        if not is_quantized(part):
            legalize_float(part, Target.LITERT)
        return Runner(part)

    def run(self, runner: Runner, preprocess: str | None = None) -> Iterator[list[Array]]:
        """Feed by feed, on the records as they were given or else with `preprocess` in place of the user's."""
        return map(runner.run, self._opened(preprocess).feeds())

    def range_with(self, preprocess: str) -> Interval:
        return _range_of(self._opened(preprocess).glimpse(self.length).inputs[self.main])

    def conventions(self) -> list[str]:
        """Each usual scaling, from the range that the stored values seem to have. The simplest come first."""
        if not self._real_inputs:
            return []
        found = [AS_STORED]
        is_colour = self._real_inputs == 1 and self._channel_axis(3) is not None
        for scale, offset in self._to_unit_range(is_colour) if self.may_be_signal else ():
            found += [
                preprocess_text(scale, offset),
                preprocess_text(255 * scale, 255 * offset),
                preprocess_text(2 * scale, 2 * offset - 1),
            ]
            if is_colour:
                found.append(preprocess_text(scale, offset, _IMAGENET_MEAN, _IMAGENET_STD))
                found.append(preprocess_text(255 * scale, 255 * offset, _CAFFE_MEAN))
        if self.may_be_signal and self.stored_range.low < 0:  # sound, as 16-bit integers or from -1 to 1
            found += [preprocess_text(2.0**-15), preprocess_text(2.0**15)]
        return list(dict.fromkeys(found))

    def standardization(self) -> list[str]:
        """What gives each channel or column mean 0 and variance 1, if that can be said in one option."""
        axis = self.slot.channel_axes[0]
        if self._real_inputs != 1 or not self.slot.shape:
            return []
        values = np.moveaxis(self.stored[self.main], axis, -1)
        columns = values.reshape(-1, values.shape[-1] if values.shape[-1] <= _MOST_LISTED else 1).astype(np.float64)
        spread = columns.std(axis=0)
        return [preprocess_text(mean=columns.mean(axis=0), std=np.where(spread > 1e-30, spread, 1))]

    def undoing(self, mean: Array, std: Array) -> list[str]:
        """What undoes a standardization by these statistics of the main input, if that can be said in one option."""
        fits = mean.size == 1 or (mean.size == max(mean.shape) <= _MOST_LISTED and self._channel_axis(mean.size))
        return [preprocess_text(std.reshape(-1), mean.reshape(-1))] if fits and self._real_inputs == 1 else []

    def advice(self, best: str, *as_good: str) -> str:
        """Names scalings that were tried and found to work. If there are several, only the user can choose."""
        instead = " instead" if self.slot.steps is not None else ""
        if best == AS_STORED:
            return "it fits without --preprocess"
        if best in self.standardization():
            return f"it fits once standardized, as by --preprocess '{best}'{instead}, but use training's own figures"
        if not as_good:
            return f"it fits with --preprocess '{best}'{instead}"
        choices = " or ".join(f"'{text}'" for text in (best, *as_good))
        return f"it fits with --preprocess {choices}{instead}, so use the one that training used"

    def _opened(self, preprocess: str | None) -> Dataset:
        arrays = dict(zip(self.graph.input_names, self.given if preprocess is None else self.stored))
        return open_dataset(arrays, self.graph, preprocess)

    def _channel_axis(self, length: int) -> int | None:
        return next((axis for axis in self.slot.channel_axes if self.slot.shape[axis:][:1] == (length,)), None)

    def _to_unit_range(self, is_colour: bool) -> Iterator[tuple[Array | float, Array | float]]:
        """The scales and offsets that may bring stored pixels to the range from 0 to 1."""
        low, high = self.stored_range
        if low >= 0:
            # From 16 bits, from 8 bits, as it is, and divided by 255 once too often. Rounding may have passed the top.
            tops = [top for top in (65535, 255, 1, 1 / 255) if high <= 1.01 * top]
            yield from ((1 / top, 0.0) for top in tops[-1:])
        elif low >= -1.01 and high <= 1.01:
            yield 0.5, 0.5
        elif is_colour and low >= -2.2 and high <= 2.7:
            yield _IMAGENET_STD, _IMAGENET_MEAN


def preprocess_text(
    scale: Array | float = 1, offset: Array | float = 0, mean: Array | float = 0, std: Array | float = 1
) -> str:
    """As a user would type it, without the keys that are at their default."""
    keys = (("scale", scale, 1), ("offset", offset, 0), ("mean", mean, 0), ("std", std, 1))
    stated = [
        f"{key}={','.join(_number(value, as_ratio=key == 'scale') for value in np.ravel(values))}"
        for key, values, default in keys
        if not np.allclose(values, default, rtol=1e-6, atol=0)
    ]
    return " | ".join(stated) or AS_STORED


def constant_operand(node: Node | None, kinds: tuple[type[Op], ...]) -> Array | None:
    """The second operand, if the op is of these kinds and that is a float constant."""
    operand = node.inputs[1] if node and isinstance(node.op, kinds) else None
    return operand.data if isinstance(operand, Constant) and operand.dtype is DType.FLOAT32 else None


def divisor_of(node: Node | None) -> Array | None:
    """What the op divides by, if it is a DIV or a MUL by a constant without zeros."""
    operand = constant_operand(node, (ops.Mul, ops.Div))
    if node is None or operand is None or not operand.all():
        return None
    return operand if isinstance(node.op, ops.Div) else 1 / operand


def span(interval: Interval) -> str:
    return f"from {_number(interval.low, digits=3)} to {_number(interval.high, digits=3)}"


def _number(value: float, as_ratio: bool = False, digits: int = 6) -> str:
    """1/255 and 1/127.5 are better known than their decimals."""
    if as_ratio and 0 < value < 0.01 and abs(2 / value - round(2 / value)) < 1e-6:
        return f"1/{1 / value:g}"
    return f"{value + 0.0:.{digits}g}" if abs(value) < 10**digits else f"{value:.0f}"


def _range_of(values: Array) -> Interval:
    return Interval(float(values.min()), float(values.max()))
