"""Convolution and pooling against plain loops."""

import itertools

import numpy as np
import pytest

from nnexport.errors import ExportWarning
from tests.layers.helpers import assert_close, codes, noise, run, single

LAST = " | data_format=channels_last"


def patches(x, kernel, stride, pads, dilation=(1, 1), fill=0.0):
    """(batch, rows, columns, channels, kernel height, kernel width) of an NHWC image."""
    padded = np.pad(x, [(0, 0), pads[:2], pads[2:], (0, 0)], constant_values=fill)
    span = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(1, 2))
    return windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def convolution(x, kernel, stride, pads, dilation=(1, 1), groups=1):
    parts = zip(np.split(patches(x, kernel.shape[:2], stride, pads, dilation), groups, 3), np.split(kernel, groups, 3))
    return np.concatenate([np.einsum("nyxcab,abcf->nyxf", *part) for part in parts], -1)


def scattered(x, kernel, stride, dilation):
    """The whole transposed convolution, followed by some zeros."""
    result = np.zeros((len(x), 40, 40, kernel.shape[2]))
    for y, z, a, b in np.ndindex(*x.shape[1:3], *kernel.shape[:2]):
        result[:, y * stride[0] + a * dilation[0], z * stride[1] + b * dilation[1]] += x[:, y, z] @ kernel[a, b].T
    return result


@pytest.mark.parametrize(
    ("groups", "filters", "code"), [(1, 5, "CONV_2D"), (2, 6, "CONV_2D"), (4, 8, "DEPTHWISE_CONV_2D")]
)
@pytest.mark.parametrize(
    ("padding", "pads"), [("valid", (0, 0, 0, 0)), ("same", (1, 1, 1, 1)), ("0,2,3,1", (0, 2, 3, 1))]
)
def test_conv2d_with_groups(groups, filters, code, padding, pads):
    x = noise(2, 7, 6, 4)
    props = f"filters={filters} | kernel_size=3,2 | stride=2,1 | dilation=1,2 | padding={padding} | groups={groups}"
    model = single("conv2d", props + LAST, x)
    kernel, bias = model["it"].get_weights()
    assert_close(run(model, x), convolution(x, kernel, (2, 1), pads, (1, 2), groups) + bias)
    assert codes(model) == ["PAD"] * (padding[0] == "0") + [code]


def test_explicit_padding_that_equals_same_needs_no_pad_op():
    assert "PAD" not in codes(single("conv2d", "filters=2 | kernel_size=3 | padding=1,1", noise(1, 3, 5, 6)))


@pytest.mark.parametrize(("padding", "pads"), [("causal", (4, 0)), ("same", (2, 2)), ("1,3", (1, 3)), ("1", (1, 1))])
def test_conv1d_in_both_formats_at_rank_3(padding, pads):
    x, props = noise(2, 9, 4), f"filters=5 | kernel_size=3 | dilation=2 | padding={padding} | disable_bias=true"
    last, first = single("conv1d", props + LAST, x), single("conv1d", props, x.swapaxes(1, 2))
    (kernel,) = last["it"].get_weights()
    first["it"].set_weights(kernel.T)
    expected = convolution(x[:, None], kernel[None], (1, 1), (0, 0, *pads), (1, 2))[:, 0]
    assert_close(run(last, x), expected)
    assert_close(run(first, x.swapaxes(1, 2)), expected.swapaxes(1, 2))
    assert "TRANSPOSE" not in codes(last)


@pytest.mark.parametrize("kernels", ["xnnpack", "reference"])
@pytest.mark.parametrize(
    ("props", "stride", "dilation", "rows", "columns"),
    [
        ("padding=valid", (2, 3), (1, 1), (0, 9), (0, 15)),
        ("padding=same", (2, 3), (1, 1), (0, 8), (0, 15)),
        ("padding=same", (1, 1), (2, 3), (2, 6), (1, 6)),
        ("padding=valid | output_padding=1,2", (2, 3), (1, 1), (0, 10), (0, 16)),
        ("padding=same | output_padding=0,1", (2, 3), (1, 1), (1, 8), (0, 13)),
        ("padding=1,0,0,2 | output_padding=1,0", (2, 3), (1, 1), (1, 10), (0, 12)),
    ],
)
def test_conv2dtranspose_with_keras_sizing(props, stride, dilation, rows, columns, kernels):
    x = noise(2, 4, 5, 3)
    steps = "stride={},{} | dilation={},{}".format(*stride, *dilation)
    model = single("conv2dtranspose", f"filters=2 | kernel_size=3,2 | sizing=keras | {steps} | {props}{LAST}", x)
    kernel, bias = model["it"].get_weights()
    expected = scattered(x, kernel, stride, dilation)[:, slice(*rows), slice(*columns)] + bias
    assert_close(run(model, x, kernels=kernels), expected)


def test_conv1dtranspose():
    x = noise(1, 5, 3)
    model = single("conv1dtranspose", "filters=2 | kernel_size=4 | stride=2 | padding=same" + LAST, x)
    kernel, bias = model["it"].get_weights()
    assert_close(run(model, x), scattered(x[:, None], kernel[None], (1, 2), (1, 1))[:, 0, 1:11] + bias)


def test_conv2dtranspose_is_the_true_one_where_nntrainer_is_not():
    x = noise(1, 3, 5, 4)
    model = single("conv2dtranspose", "filters=2 | kernel_size=3,3 | stride=2,2", x)
    kernel, bias = model["it"].get_weights()
    expected = scattered(x.transpose(0, 2, 3, 1), kernel.transpose(2, 3, 0, 1), (2, 2), (1, 1))[:, :11, :9] + bias
    with pytest.warns(ExportWarning, match="reads only as much of the input"):
        assert_close(run(model, x), expected.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(("kind", "reduce"), [("max", np.nanmax), ("average", np.nanmean)])
def test_pooling_never_counts_padded_cells(kind, reduce):
    x = noise(2, 6, 7, 3) - 3
    for stride, pads in itertools.product([(1, 2), (3, 1)], [(0, 0, 0, 0), (2, 1, 0, 3), (0, 0, 1, 0), (1, 1, 1, 2)]):
        props = "pooling={} | pool_size=3,4 | stride={},{} | padding={},{},{},{}".format(kind, *stride, *pads)
        expected = reduce(patches(x, (3, 4), stride, pads, fill=np.nan), axis=(4, 5))
        assert_close(run(single("pooling2d", props + LAST, x), x), expected)


def test_pooling1d():
    x = noise(2, 7, 3)
    model = single("pooling1d", "pooling=average | pool_size=3 | stride=2 | padding=same" + LAST, x)
    expected = np.nanmean(patches(x[:, None], (1, 3), (1, 2), (0, 0, 1, 1), fill=np.nan), axis=(4, 5))[:, 0]
    assert_close(run(model, x), expected)


@pytest.mark.parametrize("keepdims", [True, False])
@pytest.mark.parametrize("shape", [(2, 4, 5), (2, 3, 4, 5)])
def test_global_pooling(shape, keepdims):
    x, type_name = noise(*shape), f"pooling{len(shape) - 2}d"
    first = single(type_name, f"pooling=global_max | keepdims={keepdims}", x)
    last = single(type_name, f"pooling=global_average | keepdims={keepdims}{LAST}", x)
    assert_close(run(first, x), x.max(tuple(range(2, x.ndim)), keepdims=keepdims))
    assert_close(run(last, x), x.mean(tuple(range(1, x.ndim - 1)), keepdims=keepdims))
    assert codes(last) == ["MEAN"]


def test_nearest_upsampling_repeats_at_awkward_factors():
    x = noise(1, 3, 5, 2)
    model = single("upsample2d", "upsample=nearest | kernel_size=41,7" + LAST, x)
    assert_close(run(model, x), x.repeat(41, 1).repeat(7, 2))
