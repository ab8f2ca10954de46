"""What a converter works with: one call of a Keras layer, and the model that it adds layers to."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from nnexport.errors import NotSupportedError, ShapeError
from nnexport.formats.keras.network import Release, Spec, flattened
from nnexport.formats.keras.settings import Settings, unsupported
from nnexport.graph import Array, DType, Shape
from nnexport.layers import Connection, Layer, NodeProps, WeightedProps
from nnexport.lowering import Port
from nnexport.model import Model
from nnexport.properties import fields

_WITH_BIAS, _WITHOUT_BIAS = WeightedProps(), WeightedProps(disable_bias=True)


class Masks(dict[Connection, Connection]):
    """The mask of each tensor that Keras gives one. `masks.py` keeps it up to date."""

    def __init__(self) -> None:
        self.spelt: dict[Connection, Connection] = {}  # that of `mask_zero`, for the indices and for `indices != 0`
        self.originals: dict[Connection, Connection] = {}  # for a result that in Keras is the layer's very input
        self.dtypes: dict[Connection, str] = {}  # in Keras, where a cast that changes nothing keeps a mask

    def aliases(self, x: Connection) -> list[Connection]:
        """All that are one tensor with `x` in Keras, and so have one mask."""
        original = self.originals.get(x, x)
        return [original, *(y for y, source in self.originals.items() if source == original)]

    def take_off(self, tensors: Iterable[Connection]) -> None:
        """Later readers of these tensors, under any alias, find no mask."""
        for alias in [alias for x in tensors for alias in self.aliases(x)]:
            self.pop(alias, None)


class Restriction(NamedTuple):
    """Why a result is not stored as Keras has it. Only operations registered under `prefix` can read it."""

    cause: str
    fix: str
    prefix: str = "none."
    may_be_output: bool = False

    def refusal(self) -> NotSupportedError:
        return NotSupportedError(self.cause, fix=self.fix)


class Draft:
    """The model so far, and the names that are taken."""

    def __init__(self, top_names: Iterable[str], release: Release) -> None:
        self.model, self.release = Model(), release
        self.only_floats = True  # so far, which saves working out the types
        self.keeps_batch_first = True  # likewise for the shapes: no reshape has made several rows of one record
        self.is_traced = False  # from the user's code, which may do with axis 0 what it likes
        self.constants: dict[Connection, Array] = {}  # the results that no input changes
        self.scalars: set[Connection] = set()  # those without any axis in Keras
        self.restricted: dict[Connection, Restriction] = {}
        self.owners: dict[tuple[Spec, str], str] = {}  # the first user of each part's weights
        self.masks = Masks()
        self._reserved = set(top_names)
        self._uses: dict[str, int] = {}

    def claim(self, name: str, scope: str = "") -> str:
        """A layer keeps its name if it is free. Else it gets its model's in front, or the number of its call behind."""
        if scope and (name in self._reserved or name in self._uses):
            name = f"{scope}/{name}"
        stem = name
        while name in self._uses or (name in self._reserved and (scope or name != stem)):
            self._uses[stem] = self._uses.get(stem, 1) + 1
            name = f"{stem}/{self._uses[stem]}"
        self._uses[name] = 1
        return name


class Call:
    def __init__(self, draft: Draft, spec: Spec, name: str) -> None:
        self.spec, self.name, self.release, self.major = spec, name, draft.release, draft.release[0]
        self.settings = Settings(spec.config)
        self.masks = draft.masks
        self.parts: Counter[str] = Counter()  # how often symbols have used each name
        self.read_weights: Callable[[], Mapping[str, Array]] = dict
        self.draft = draft
        self.bind([], {}, distributed=False)

    def bind(self, args: list[Any], keywords: dict[str, Any], distributed: bool) -> None:
        self.args, self.keywords, self.distributed = args, Settings(keywords), distributed

    @property
    def weights(self) -> Mapping[str, Array]:
        """Read on demand, so that a setting which is not supported is named before the weights that it adds."""
        return self.read_weights()

    @property
    def inputs(self) -> list[Connection]:
        return tensors(self.args)

    @property
    def x(self) -> Connection:
        """The only input."""
        if len(inputs := self.inputs) != 1:
            raise ShapeError(f"has {len(inputs)} inputs but takes 1", fix="pass any other arguments by keyword")
        return inputs[0]

    @property
    def given(self) -> list[Connection]:
        """Every tensor among its arguments, the keywords included."""
        return [x for x in flattened([self.args, dict(self.keywords)]) if isinstance(x, Connection)]

    @property
    def restrictions(self) -> list[Restriction]:
        """Those of the tensors that it is given."""
        return [self.draft.restricted[x] for x in self.given if x in self.draft.restricted]

    @property
    def any_tensor(self) -> Connection:
        """One that has the batch size, for a constant to take it from."""
        computed = [x for x in self.given if x not in self.draft.constants]
        return computed[0] if computed else Connection(next(iter(self.draft.model)).name)

    @property
    def batch(self) -> int:
        """The batch size that the model's file states."""
        return self.draft.model.source_batch

    def port(self, x: Connection) -> Port:
        """Worked out on demand, since few converters need it."""
        model = self.draft.model
        if not model[x.layer].output_ports:
            model.stored_weights()  # raises the cause
        return (model[x.layer].output_ports or [])[x.output]

    def shape(self, x: Connection) -> Shape:
        """At batch size 1, as the Keras layer sees it."""
        shape = self.port(x).shape
        return (1, *shape[2:]) if self.distributed else shape

    def is_float(self, x: Connection) -> bool:
        return self.draft.only_floats or self.port(x).dtype is DType.FLOAT32

    def part(self, name: str, spec: Spec, x: Connection) -> "Call":
        """A call of a layer that this one holds."""
        inner = Call(self.draft, spec, self.draft.claim(f"{self.name}/{name}", self.name))
        inner.bind([x], {}, self.distributed)
        return inner

    def require_inference(self) -> None:
        """For layers that behave otherwise in training."""
        if self.keywords.get("training"):
            raise unsupported("training", True, "call the layer without it")

    def add(
        self,
        layer_class: type[Layer[Any]],
        *inputs: Connection,
        part: str = "",
        weights: Mapping[str, Array | None] | None = None,
        then: str | None = None,
        **props: Any,
    ) -> Connection:
        """Add a layer with the activation `then`. If a call needs several, all but one are named as a `part` of it."""
        layer = make_layer(layer_class, weights, props)
        return self.append(layer, inputs, part, then, shares=bool(weights and self.weights))

    def append(
        self, layer: Layer[Any], inputs: Iterable[Connection], part: str, then: str | None = None, shares: bool = False
    ) -> Connection:
        """With `shares`, it has the weights of the same part of any earlier call of this Keras layer."""
        name = self.draft.claim(f"{self.name}/{part}", self.name) if part else self.name
        owner = self.draft.owners.setdefault((self.spec, part), name) if shares else name
        layer.node = NodeProps(
            name=name,
            input_layers=tuple(inputs),
            shared_from=None if owner == name else owner,
            activation=then,
            time_distributed=self.distributed,
        )
        self.draft.model.append(layer)
        return Connection(name)


def make_layer(
    layer_class: type[Layer[Any]], weights: Mapping[str, Array | None] | None, props: Mapping[str, Any]
) -> Layer[Any]:
    """Each property passes through its string form, which checks it and makes a saved INI file read back the same."""
    declared = fields(layer_class.props_type)
    values = {key: declared[key].read(declared[key].show(value)) for key, value in props.items() if value is not None}
    arrays = {key: array for key, array in (weights or {}).items() if array is not None}
    lacks_bias = layer_class.has_weighted_keys and len(arrays) < len(weights or ())
    layer = layer_class(layer_class.props_type(**values), weighted=_WITHOUT_BIAS if lacks_bias else _WITH_BIAS)
    layer.weights.update(arrays)
    return layer


def mixes_records() -> NotSupportedError:
    return NotSupportedError("works across the batch axis", fix="keep axis 0 as it is")


def tensors(structure: Any) -> list[Connection]:
    found = [x for x in flattened(structure) if x is not None]
    if not found or not all(isinstance(x, Connection) for x in found):
        raise unsupported("input", "a constant")
    return found


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
