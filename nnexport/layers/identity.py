"""Layers that pass their input on unchanged at inference."""

from typing import Annotated, NamedTuple

from nnexport.layers.base import MANY, Layer, P
from nnexport.layers.keys import DropoutRate, NoProps
from nnexport.lowering import Builder, Value
from nnexport.properties import FLOAT, choice


class Unchanged(Layer[P]):
    takes_integers = True

    def lower(self, build: Builder, *inputs: Value) -> list[Value]:
        return list(inputs)


class Identity(Unchanged[NoProps], type_name="identity"):
    """Input k becomes output k."""

    arity = (1, MANY)


class MultiOut(Unchanged[NoProps], type_name="multiout"):
    """Offers its input as name(0), name(1) and so on."""

    repeats_output = True


class DropoutProps(NamedTuple):
    dropout_rate: DropoutRate = 0.0


class Dropout(Unchanged[DropoutProps], type_name="dropout"):
    """The identity at inference."""

    arity = (1, MANY)


class MeanSquaredError(Unchanged[NoProps], type_name="mse"):
    """A loss layer; the identity at inference."""


class ConstantDerivative(Unchanged[NoProps], type_name="constant_derivative"):
    """A loss layer; the identity at inference."""


class FlipProps(NamedTuple):
    flip_direction: Annotated[str, choice("horizontal", "vertical", "horizontal_and_vertical"), "Training only"] = (
        "horizontal_and_vertical"
    )


class Flip(Unchanged[FlipProps], type_name="preprocess_flip"):
    """Augmentation; the identity at inference."""


class TranslateProps(NamedTuple):
    random_translate: Annotated[float, FLOAT, "Training only"]


class Translate(Unchanged[TranslateProps], type_name="preprocess_translate"):
    """Augmentation; the identity at inference."""
