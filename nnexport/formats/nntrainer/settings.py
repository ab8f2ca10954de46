"""The sections of an INI file that are not layers. Most serve only training, and are kept just for saving."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import quote, unquote

from nnexport.errors import place, warn
from nnexport.formats.nntrainer.syntax import Sections
from nnexport.graph import Array
from nnexport.layers import Connection
from nnexport.layers.keys import CONNECTION
from nnexport.properties import (
    BOOL,
    EXTENSION,
    FLOAT,
    POSITIVE,
    TEXT,
    UNSIGNED,
    Property,
    choice,
    list_of,
    load_strictly,
    require_known,
)

SPECIAL_SECTIONS = ("model", "optimizer", "learningratescheduler", "train_set", "valid_set", "test_set", "dataset")
DATA_PATHS = ("traindata", "validdata", "testdata", "labeldata")  # in [DataSet]; they start at the INI's folder

ANY_NAME = Property[str]("a percent-encoded name", unquote, show=lambda name: quote(name, safe="/"))
TENSOR_TYPES = Property[str](
    "the types of weights and activations, as in FP32-FP32", str.upper, lambda types: types.count("-") == 1
)
Connections = Annotated[tuple[Connection, ...], list_of(CONNECTION)]
Number = Annotated[float | None, FLOAT]
Switch = Annotated[bool | None, BOOL]
Word = Annotated[str | None, TEXT]


class ModelProps(NamedTuple):
    """The keys of [Model], apart from its paths."""

    type: Word = "NeuralNetwork"
    batch_size: Annotated[int, POSITIVE] = 1
    input_layers: Connections = ()
    model_tensor_type: Annotated[str | None, TENSOR_TYPES] = None
    output_layers: Annotated[Connections, EXTENSION] = ()
    output_names: Annotated[tuple[str, ...], list_of(ANY_NAME), EXTENSION] = ()
    loss: Annotated[str | None, choice("cross", "mse", "kld")] = None
    label_layers: Connections = ()
    epochs: Annotated[int | None, UNSIGNED] = None
    clip_grad_by_norm: Number = None
    loss_scale: Number = None
    continue_train: Switch = None
    memory_optimization: Switch = None
    fsu: Switch = None
    fsu_lookahead: Annotated[int | None, UNSIGNED] = None
    tensor_type: Word = None
    tensor_format: Word = None
    optimizer: Word = None
    learning_rate: Word = None
    decay_rate: Word = None
    decay_steps: Word = None
    beta1: Word = None
    beta2: Word = None
    epsilon: Word = None


class ModelPaths(NamedTuple):
    """Kept out of the property grammar, which would drop their spaces."""

    save_path: Word = None
    save_best_path: Word = None
    fsu_path: Word = None


class NameProps(NamedTuple):
    source_name: Annotated[str | None, ANY_NAME, EXTENSION, "The layer's name, if a section cannot have it"] = None


class Settings(NamedTuple):
    """What `Model.format_data` holds for this format."""

    model: ModelProps = ModelProps()
    paths: ModelPaths = ModelPaths()
    training: Mapping[str, Mapping[str, str]] = {}
    tail: Array | None = None  # what followed the weights in the .bin


def as_strings(keys: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in keys.items()]


def read_settings(sections: Sections, folder: Path) -> Settings:
    keys = dict(sections["model"])
    with place("[Model]"):
        paths = ModelPaths(*(keys.pop(key, None) for key in ModelPaths._fields))
        require_known(as_strings(keys), ModelProps, ModelPaths)
        model = load_strictly(as_strings(keys), ModelProps)
    if (model.tensor_format or "NCHW").upper() != "NCHW":
        warn(f"tensor_format={model.tensor_format} has no effect, since INI models are always NCHW; see --layout nhwc")
    training = {name: dict(sections[name]) for name in sections if name in SPECIAL_SECTIONS[1:]}
    for name, section in training.items():
        for key, value in section.items():
            if name == "dataset" and key in DATA_PATHS:
                section[key] = str(folder.absolute() / value)
            elif value.lower() in ("true", "false"):
                section[key] = value.lower()
    return Settings(model, paths, training)
