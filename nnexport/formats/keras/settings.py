"""The JSON that Keras writes, and a view of it that lets no setting go unread."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nnexport import limits
from nnexport.errors import FormatError, LimitError, NotSupportedError

SAVE_AGAIN = "save the model again with model.save"
WAY_OUT = "rebuild it from supported layers, or save the model with model.export('folder') and give that folder"

_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_FLOAT_POLICIES = ("float32", "float64", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16")


def parse_json(text: str | bytes) -> Any:
    limits.CONFIG_BYTES.check(len(text))
    try:
        return json.loads(text, object_hook=_plain)
    except RecursionError:
        raise LimitError(f"its configuration has more than {limits.NESTING.most} levels", fix=SAVE_AGAIN) from None
    except (ValueError, KeyError, TypeError):
        raise FormatError("its configuration is not valid JSON", fix=SAVE_AGAIN) from None


def _plain(item: dict[str, Any]) -> Any:
    """Unwraps the values that JSON lacks. Tuples and arrays both become lists."""
    match item.get("class_name"):
        case "__tuple__":
            return item["items"] if "items" in item else item["config"]["value"]
        case "__numpy__" | "__tensor__":
            return item["config"]["value"]
        case "TensorShape":
            return item["items"]
        case "__ellipsis__":
            return ...
        case "__slice__":
            return slice(*(item["config"][key] for key in ("start", "stop", "step")))
    return item


@contextmanager
def interpreting() -> Iterator[None]:
    """Within the block, JSON of another structure than Keras writes is a fault of the file."""
    try:
        yield
    except KeyError as error:
        raise FormatError(f"its configuration lacks {error}", fix=SAVE_AGAIN) from None
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError, RecursionError) as error:
        raise FormatError(f"its configuration is malformed ({str(error)[:100]})", fix=SAVE_AGAIN) from None


def unsupported(key: str, value: Any, fix: str = WAY_OUT) -> NotSupportedError:
    shown = value.get("class_name", value) if isinstance(value, dict) else value
    return NotSupportedError(f"{key}={str(shown)[:80]} is not supported", fix=fix)


def custom_layer() -> NotSupportedError:
    return NotSupportedError("is a custom layer, whose code the model does not hold", fix=WAY_OUT)


class Settings:
    """A layer's configuration or a call's keywords. Reading a key is the promise to honour it."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._unread = dict(values)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __getitem__(self, key: str) -> Any:
        self._unread.pop(key, None)
        return self._values[key]

    def get(self, key: str, default: Any = None) -> Any:
        """`default` stands for a missing key and for null."""
        value = self[key] if key in self._values else None
        return default if value is None else value

    def ignore(self, *keys: str) -> None:
        """For keys that cannot change the result at inference."""
        for key in keys:
            self._unread.pop(key, None)

    def take_all(self) -> dict[str, Any]:
        """For a reader that answers for every key in another way."""
        self._unread = {}
        return dict(self._values)

    def one_of(self, key: str, *supported: Any) -> Any:
        """The first of `supported` is the default."""
        value = self.get(key, supported[0])
        if value not in supported:
            raise unsupported(key, value, f"use {' or '.join(map(str, supported))}")
        return value

    def require(self, key: str) -> None:
        """An .h5 file names a class but not its module, so only its keys tell a custom layer of a built-in name."""
        if key not in self._values:
            raise custom_layer()

    def read_common(self) -> None:
        """The keys of every layer. Any float policy is computed in float32."""
        self.ignore("name", "trainable", "batch_input_shape", "autocast", "seed")
        policy = self.get("dtype", "float32")
        if isinstance(policy, dict) and policy["class_name"] in ("DTypePolicy", "FloatDTypePolicy", "Policy"):
            policy = policy["config"]["name"]
        if policy not in _FLOAT_POLICIES:
            raise unsupported("dtype", policy, "export the float model from before it was quantized")

    def require_all_read(self) -> None:
        """Refuse whatever is left and switched on. Keras adds its options as off by default."""
        for key, value in self._unread.items():
            if not (value is None or value is False or value in ([], {}) or key.endswith(_TRAINING_SUFFIXES)):
                raise unsupported(key, value)
