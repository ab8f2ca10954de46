"""Trains the example model and writes digits.keras, digits.bin and both data files beside this script.

Needs tensorflow and scikit-learn. README.md in this folder credits the data.
"""

from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
UNSEEN = 500  # records that training never sees; they become the data files


def build() -> keras.Model:
    """The same network as digits.ini, channels-last."""
    image = keras.Input((8, 8, 1), name="image")
    x = keras.layers.Conv2D(12, 3, padding="same", activation="relu", name="conv1")(image)
    x = keras.layers.MaxPooling2D(2, name="pool")(x)
    x = keras.layers.Conv2D(24, 3, padding="same", activation="relu", name="conv2")(x)
    x = keras.layers.Flatten(name="flatten")(x)
    x = keras.layers.Dense(32, activation="relu", name="hidden")(x)
    return keras.Model(image, keras.layers.Dense(10, activation="softmax", name="scores")(x), name="digits")


def nntrainer_weights(model: keras.Model) -> bytes:
    """NNTrainer stores kernels as filters, channels, height, width, and flattens channels first."""
    arrays = []
    for name in ("conv1", "conv2", "hidden", "scores"):
        kernel, bias = model.get_layer(name).get_weights()
        if kernel.ndim == 4:
            kernel = kernel.transpose(3, 2, 0, 1)
        elif name == "hidden":
            kernel = kernel.reshape(*model.get_layer("conv2").output.shape[1:], -1).transpose(2, 0, 1, 3)
        arrays += [kernel, bias]
    return b"".join(array.astype("<f4").tobytes() for array in arrays)


def main() -> None:
    keras.utils.set_random_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x = (digits.images[order, ..., None] / 16).astype(np.float32)
    y = digits.target[order].astype(np.int32)

    trained = build()
    trained.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    trained.fit(x[UNSEEN:], y[UNSEEN:], epochs=30, verbose=0)
    print(f"accuracy on unseen records: {trained.evaluate(x[:UNSEEN], y[:UNSEEN], verbose=0)[1]:.1%}")

    model = build()  # never compiled, so its file holds no optimizer state
    model.set_weights(trained.get_weights())
    model.save(HERE / "digits.keras")
    (HERE / "digits.bin").write_bytes(nntrainer_weights(model))
    np.savez_compressed(HERE / "digits_nhwc.npz", x=x[:UNSEEN], y=y[:UNSEEN])
    np.savez_compressed(HERE / "digits.npz", x=x[:UNSEEN].transpose(0, 3, 1, 2), y=y[:UNSEEN])


if __name__ == "__main__":
    main()
