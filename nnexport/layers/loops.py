"""A loop. The layers between its start and its end are its body, and may also read any layer from before it."""

from nnexport import ops
from nnexport.errors import ShapeError
from nnexport.graph import DType
from nnexport.layers.base import MANY, Layer
from nnexport.layers.keys import NoProps
from nnexport.lowering import Builder, Value


class LoopStart(Layer[NoProps], type_name="loop_start", extension=True):
    """Gives its inputs in a loop's first round, and after that what `loop_end` has updated them to."""

    arity = (1, MANY)
    takes_integers = True

    def lower(self, build: Builder, *initial: Value) -> list[Value]:
        region = build.graph.unique_name(f"{build.name}:while")
        tensors = enumerate(map(build.plain, initial))
        return [Value.of(build.add(ops.LoopStart(region=region, slot=slot), tensor)) for slot, tensor in tensors]


class LoopEnd(Layer[NoProps], type_name="loop_end", extension=True):
    """Reads a record's condition, all outputs of a `loop_start`, and their updates. Gives them once it is false."""

    arity = (3, MANY)
    takes_integers = True

    def lower(self, build: Builder, condition: Value, *values: Value) -> list[Value]:
        current, updated = values[: len(values) // 2], values[len(values) // 2 :]
        records = condition.shape[0]
        if condition.tensor.dtype is not DType.BOOL or condition.tensor.size != records:
            raise ShapeError("its first input is not one boolean for each record", fix="reduce it with any")
        if [x.port for x in current] != [x.port for x in updated]:
            raise ShapeError("a value changes its shape or type within the loop", fix="keep both as they start")
        if build.lowering.shapes_only:
            return list(current)
        starts = [node and node.op for node in (build.graph.producer(x.tensor) for x in current)]
        region = starts[0].region if isinstance(starts[0], ops.LoopStart) else ""
        if starts != [node.op for node in build.graph.nodes if getattr(node.op, "region", None) == region]:
            raise ShapeError("does not read the outputs of one loop_start in order", fix="check input_layers")
        goes_on, updates = build.reshape(condition.tensor, [records]), list(map(build.plain, updated))
        if records > 1:  # those that are done keep their values while the others go on
            updates = [
                build.add(ops.SelectV2(), build.reshape(goes_on, [records, *[1] * (x.rank - 1)]), update, x.tensor)
                for x, update in zip(current, updates)
            ]
            goes_on = build.add(ops.ReduceAny(), goes_on, [0])
        return [
            Value.of(build.add(ops.LoopEnd(region=region, slot=slot), x.tensor, update, goes_on))
            for slot, (x, update) in enumerate(zip(current, updates))
        ]
