"""Values for every argument of every Keras layer that is read. One that is missing here fails the test."""

import re

from tests.formats.keras.helpers import SEQUENCE, VECTOR

BOTH = [False, True]
# By the argument's name. A function is given the Keras package.
SETTINGS = {
    **dict.fromkeys(("use_bias", "center", "scale", "keepdims", "normalize", "invert", "use_scale", "renorm"), BOTH),
    **dict.fromkeys(("return_sequences", "return_state", "go_backwards", "unroll", "reset_after"), BOTH),
    **dict.fromkeys(("unit_forget_bias", "zero_output_for_mask", "crop_to_aspect_ratio", "synchronized"), BOTH),
    **dict.fromkeys(("units", "filters", "output_dim", "key_dim", "n"), (2, 4)),
    **dict.fromkeys(("rate", "stddev", "l1", "l2", "momentum", "renorm_momentum", "fill_value"), (0.1, 0.6)),
    **dict.fromkeys(("dropout", "recurrent_dropout", "negative_slope", "threshold", "theta"), (0.0, 0.6)),
    **dict.fromkeys(("kernel_size", "pool_size", "size", "num_heads"), (1, 2, 3)),
    **dict.fromkeys(("strides", "dilation_rate", "groups", "depth_multiplier"), (1, 2)),
    **dict.fromkeys(("height", "width"), (3, 4, 9)),
    **dict.fromkeys(("lora_rank", "lora_alpha", "value_dim", "max_value", "seed"), (None, 2)),
    "activation": [None, "tanh", "hard_sigmoid"],
    "recurrent_activation": ["sigmoid", "hard_sigmoid", None],
    "padding": ["valid", "same"],
    "output_size": [2, 3],
    "output_padding": [None, 0, 1],
    "data_format": [None, "channels_last", "channels_first"],
    "axis": [-1, 1, 2],
    "epsilon": [1e-5, 0.3],
    "alpha": [0.0, 0.4, 1.5],
    "interpolation": ["bilinear", "nearest", "bicubic", "lanczos3"],
    **dict.fromkeys(("antialias", "pad_to_aspect_ratio"), BOTH),
    "fill_mode": ["constant"],
    "noise_shape": [None, (None, 1, 1)],
    "renorm_clipping": [None, {"rmax": 2.0}],
    "shared_axes": [None, [1], [1, 2]],
    "use_cudnn": ["auto", False],
    "flash_attention": [None, False],
    "input_dim": [10, 12],
    "input_length": [None, 5],
    "target_shape": [(-1,), (3, -1, 2)],
    "dims": [(1, 2), (2, 1)],
    "axes": [1, -1, (2, 2)],
    "offset": [0, -1.5, [1, 2, 3, 4, 5, 6]],
    "cropping": [0, 1],
    "mask_value": [0.0, -1.0],
    "score_mode": ["dot"],
    "merge_mode": ["concat", "sum", "mul", "ave", None],
    "cell": [lambda k: k.layers.LSTMCell(2), lambda k: k.layers.GRUCell(3, reset_after=False)],
    "layer": [lambda k: k.layers.SimpleRNN(2, return_sequences=True)],
    "backward_layer": [None, lambda k: k.layers.SimpleRNN(2, return_sequences=True, go_backwards=True)],
}
# By a pattern of class names, where the values differ.
OWN_SETTINGS = {
    "Conv1D": {"padding": ["valid", "same", "causal"]},
    r"\w*Conv2D\w*": {"kernel_size": [1, (2, 3)], "dilation_rate": [1, (2, 1)]},
    r"(Max|Average)Pooling\dD": {"strides": [None, 1, 2]},
    "ZeroPadding1D|Cropping1D": {"padding": [1, (0, 2)], "cropping": [1, (0, 2)]},
    "ZeroPadding[23]D": {"padding": [0, 2]},
    "Rescaling": {"scale": [0.5, [1, 2, 3, 4, 5, 6]]},
    "Softmax|LayerNormalization|UnitNormalization": {"axis": [-1, 1, [1, 2], -2]},
    "RMSNormalization": {"axis": [-1, 2, [1, 2]], "epsilon": [None, 0.3]},
    "GroupNormalization": {"groups": [1, 2, -1]},
    "Normalization": {"axis": [-1, None, (1, 2)], "mean": [None, 0.5], "variance": [None, 2.0]},
    "EinsumDense": {"equation": ["abc,cd->abd", "abc,bcd->abd"], "output_shape": [(5, 3)], "bias_axes": [None, "bd"]},
    "MultiHeadAttention": {"output_shape": [None, 3, (2, 2)], "attention_axes": [None, (1,)]},
    "Group\\w*QueryAttention": {
        "head_dim": [2, 3],
        "num_query_heads": [4, 2],
        "num_key_value_heads": [2, 1],
        "use_gate": BOTH,
        "sliding_window": [None, 2],
    },
    "SpectralNormalization": {"layer": [lambda k: k.layers.Conv1D(2, 2)], "power_iterations": [1, 2]},
    "CategoryEncoding": {"num_tokens": [10, 12], "output_mode": ["multi_hot", "count", "one_hot"]},
    "MelSpectrogram": {
        "fft_length": [16, 160],
        "sequence_stride": [4, 7],
        "sequence_length": [None, 12, 9],
        "mag_exp": [2.0, 1.0],
        "window": ["hann", "hamming", None],
        "sampling_rate": [8000, 9000],
        "num_mel_bins": [3, 4],
        "min_freq": [20.0, 300.0],
        "max_freq": [None, 3000.0],
        "power_to_db": BOTH,
        "top_db": [80.0, 60.0],
        "min_power": [1e-10, 9.0],
        "ref_power": [1.0, 0.1],
    },
    "STFTSpectrogram": {
        "mode": ["log", "magnitude", "psd", "real", "imag", "angle", "stft"],
        "frame_length": [4, 3],
        "frame_step": [None, 1],
        "fft_length": [None, 8],
        "window": [None],
        "periodic": BOTH,
        "scaling": ["density", None],
        "expand_dims": BOTH,
    },
    "RandomCrop": {"height": [6], "width": [7], "data_format": [None, "channels_last"]},
}
KEYWORDS = {"training": [False], "use_causal_mask": BOTH, "return_attention_scores": BOTH}
OWN_KEYWORDS = {"Attention": {"return_attention_scores": [False]}}

# Each of these is tried alone, and may be refused but never misread.
DOUBTFUL = {
    **{name: [True] for name in ("stateful", "time_major", "mask_zero", "sparse", "use_gate", "training")},
    "return_attention_scores": [True],
    "axis": [None, 0, -2, 1, [-1, 1], [2, 1]],
    "sliding_window": [2],
    "score_mode": ["concat"],
    "interpolation": ["area", "gaussian"],
    "attention_axes": [(2,)],
}
# Tensors, which the cases and the refusals cover, and what only sets up the weights.
ELSEWHERE = {
    "name",
    "dtype",
    "trainable",
    "autocast",
    "dynamic",
    "weights",
    "quantization_config",
    "args",
    "kwargs",
} | {
    *("inputs", "x", "data", "sequences", "query", "value", "key", "initial_state", "constants", "count_weights"),
    *("mask", "query_mask", "value_mask", "key_mask", "attention_mask"),
}

_SHAPES = {
    "Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot|Attention|AdditiveAttention": [SEQUENCE, SEQUENCE],
    "MelSpectrogram": (96,),
    "Embedding|CategoryEncoding": {"shape": (5,), "dtype": "int32"},
    "RepeatVector": VECTOR,
    **{f"ConvLSTM{axes}D": (2, *(4, 5, 3)[:axes], 4) for axes in (1, 2, 3)},
    r"\w+1D\w*": (6, 4),
    r"\w+2D\w*|Resizing|\w+Crop": (6, 7, 4),
    r"\w+3D\w*": (4, 5, 6, 2),
}


def for_kind(table, kind):
    return [value for pattern, value in table.items() if re.fullmatch(pattern, kind)]


def input_shapes(kind):
    return [*for_kind(_SHAPES, kind), SEQUENCE][0]
