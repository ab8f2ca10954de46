"""TRANSPOSEs around the convolutions of a channels-first model."""

import numpy as np
import pytest

import nnexport
from nnexport import flatbuffer, ops, passes
from nnexport.graph import Constant
from nnexport.passes.optimizing import layout
from tests.layers.helpers import noise
from tests.passes.helpers import Sketch, codes, optimized

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]
IMAGE = (1, 6, 5, 4)


def conv(s, x, channels=4, padding=ops.Padding.SAME):
    """A convolution of a channels-first tensor, as converters write it."""
    weights = noise(channels, 3, 3, x.shape[1]) / 6
    y = s(ops.Conv2D(padding=padding), s(ops.Transpose(), x, LAST), weights, noise(channels))
    return s(ops.Transpose(), y, FIRST)


def chain(middle):
    s = Sketch(IMAGE)
    y = middle(s, conv(s, s(ops.Transpose(), s.x, FIRST)))
    return s.giving(s(ops.Transpose(), conv(s, y), LAST))


def halves(s, x):
    node = s.graph.add(ops.SplitV(num_splits=2), [x, *map(constant, ([1, 3], -3))], "split", ("split",))
    return s(ops.Concatenation(axis=1), conv(s, node.outputs[1]), node.outputs[0], noise(1, 2, 6, 5))


def constant(values):
    return Constant.of(np.int32(values))


def resized(s, x):
    y = s(ops.ResizeNearestNeighbor(), s(ops.Transpose(), s(ops.Tanh(), x), LAST), [12, 10])
    return s(ops.Add(), s(ops.Transpose(), y, FIRST), s(ops.Tile(), x, [1, 1, 2, 2]))


def excited(s, x):
    pooled = s(ops.FullyConnected(), s(ops.Mean(), x, [2, 3]), noise(4, 4), noise(4))
    return s(ops.Mul(), x, s(ops.Reshape(), s(ops.Logistic(), pooled), [4, 1, 1]))


def normalized(s, x):
    centred = s(ops.Sub(), x, s(ops.Mean(keep_dims=True), x, [1]))
    variance = s(ops.Mean(keep_dims=True), s(ops.Mul(), centred, centred), [1])
    return s(ops.Mul(), centred, s(ops.Rsqrt(), s(ops.Add(), variance, 0.1)))


def grouped(s, x):
    groups = s(ops.Reshape(), x, [1, 2, 2, 30])
    return s(ops.Reshape(), s(ops.Sub(), groups, s(ops.Mean(keep_dims=True), groups, [2, 3])), [1, 4, 6, 5])


def swapped(s, x):
    return s(ops.Transpose(), x, [0, 3, 2, 1])


MIDDLES = {
    "softmax": lambda s, x: swapped(s, s(ops.Softmax(), swapped(s, x))),
    "group means": grouped,
    "activation": lambda s, x: s(ops.Mul(), x, s(ops.Logistic(), x)),
    "slopes": lambda s, x: s(ops.PRelu(), x, noise(4, 1, 1)),
    "constants": lambda s, x: s(ops.Maximum(), s(ops.Sub(), noise(5), s(ops.Mul(), x, noise(6, 1))), noise(1, 4, 6, 5)),
    "residual": lambda s, x: s(ops.Add(), x, conv(s, s(ops.Add(), x, conv(s, x)))),
    "split and join": halves,
    "resize": resized,
    "pads": lambda s, x: s(
        ops.MirrorPad(), s(ops.PadV2(), x, [[0, 0], [1, 0], [2, 1], [0, 3]], 2.0), [[0, 0]] * 3 + [[1, 2]]
    ),
    "slices": lambda s, x: s(
        ops.StridedSlice(end_mask=13), s(ops.Slice(), x, [0, 1, 0, 1], [1, -1, 5, 4]), [0, 1, 1], [0, 3, 0], [1, 1, 2]
    ),
    "gather and sums": lambda s, x: s(ops.Cumsum(), s(ops.Gather(axis=2), x, [4, 0, 0]), -1),
    "pooled gate": lambda s, x: s(ops.Mul(), x, conv(s, s(ops.Mean(keep_dims=True), x, [-1, -2]))),
    "dense gate": excited,
    "norm": normalized,
    "choice": lambda s, x: s(ops.SelectV2(), s(ops.Greater(), x, noise(4, 1, 1)), x, conv(s, x)),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_no_transpose_stays_in_a_chain(name):
    assert "TRANSPOSE" not in codes(optimized(chain(MIDDLES[name])))


def shuffled(s, x):
    groups = s(ops.Transpose(), s(ops.Reshape(), x, [x.shape[0], 2, 3, 6, 5]), [0, 2, 1, 3, 4])
    return s(ops.Reshape(), groups, x.shape)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_channel_shuffle_is_one_transpose(batch):
    s = Sketch((batch, 6, 5, 4))
    x = conv(s, s(ops.Transpose(), s.x, FIRST), 6)
    for _ in range(2):
        kept, changed = s.graph.add(ops.Split(num_splits=2), [constant(1), x], "split").outputs
        x = shuffled(s, s(ops.Concatenation(axis=1), kept, conv(s, changed, 3)))
    graph = optimized(s.giving(s(ops.Transpose(), conv(s, x), LAST)))
    assert [node.output.shape for node in graph.nodes if node.op.code == "TRANSPOSE"] == [(batch, 30, 3, 2)] * 2


def test_no_transpose_stays_between_one_dimensional_convolutions():
    def conv1d(x):
        image = s(ops.Transpose(), s(ops.Reshape(), x, [1, 4, 1, 7]), LAST)
        y = s(ops.Conv2D(padding=ops.Padding.SAME), image, noise(4, 1, 3, 4), noise(4))
        return s(ops.Reshape(), s(ops.Transpose(), y, FIRST), [1, 4, 7])

    s = Sketch((1, 4, 7))
    x = conv1d(s.x)
    y = conv1d(s(ops.Add(), x, s(ops.Tanh(), conv1d(x))))
    assert codes(optimized(s.giving(s(ops.Mean(), y, [2])))).count("TRANSPOSE") == 1


def test_the_first_pad_folds_into_its_convolution():
    s = Sketch((1, 4, 6, 5))
    padded = s(ops.Pad(), s.x, [[0, 0], [0, 0], [1, 1], [1, 1]])
    assert "PAD" not in codes(optimized(s.giving(conv(s, padded, padding=ops.Padding.VALID))))


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_of_reshapes_and_transposes_keep_their_results(seed):
    random, s = np.random.default_rng(seed), Sketch((1 + seed % 2, 6, 5, 4))
    x = conv(s, s(ops.Transpose(), s.x, FIRST))
    for _ in range(4):
        factors = [f for size in x.shape for f in ([2, size // 2] if size % 2 == 0 else [size])]
        parts = np.split(np.roll(factors, random.random() < 0.2), np.sort(random.integers(len(factors), size=3)))
        x = s(ops.Reshape(), x, [int(part.prod()) for part in parts if len(part) or random.random() < 0.5])
        x = s(ops.Transpose(), s(ops.Tanh(), x) if random.random() < 0.3 else x, random.permutation(x.rank).tolist())
    assert codes(optimized(s.giving(x))).count("TRANSPOSE") <= 5


def test_pads_batch_norms_and_activations_then_fold_into_their_convolutions():
    def middle(s, x):
        x = s(ops.Relu(), s(ops.Add(), s(ops.Mul(), x, noise(1, 4, 1, 1)), noise(4, 1, 1)))
        return conv(s, s(ops.Pad(), x, [[0, 0], [0, 0], [1, 1], [1, 1]]), padding=ops.Padding.VALID)

    graph = chain(middle)
    layers = {layer for node in graph.nodes for layer in node.layers}
    assert codes(optimized(graph)) == ["CONV_2D"] * 3
    assert {layer for node in graph.nodes for layer in node.layers} == layers


@pytest.mark.parametrize(
    ("ending", "count"),
    [
        (lambda s, x: x, 1),
        (lambda s, x: s(ops.ArgMax(), x, 1), 0),
        (lambda s, x: s(ops.ReduceMax(), x, [2]), 1),
        (lambda s, x: s(ops.Softmax(), x), 1),
        (lambda s, x: s(ops.Add(), x, s(ops.Sum(), x, [0, 1])), 1),
    ],
)
def test_inputs_and_outputs_keep_their_layout(ending, count):
    s = Sketch((2, 4, 6, 5))
    x = s(ops.Add(), s.x, conv(s, s.x))
    graph = optimized(s.giving(ending(s, s(ops.Add(), x, conv(s, x)))))
    assert codes(graph).count("TRANSPOSE") == 1 + count


def test_a_transpose_that_means_something_stays():
    s = Sketch((1, 5, 5, 4))
    x = conv(s, s(ops.Transpose(), s.x, FIRST))
    mirrored = s(ops.Add(), x, s(ops.Transpose(), x, [0, 1, 3, 2]))
    assert codes(optimized(s.giving(s(ops.Transpose(), conv(s, mirrored), LAST)))).count("TRANSPOSE") == 1


def test_a_layer_norm_stays_on_the_last_axis():
    s = Sketch((1, 6, 4))
    x = s(ops.Transpose(), s.x, [0, 2, 1])
    scale = s(ops.Rsqrt(), s(ops.Mean(keep_dims=True), s(ops.Mul(), x, x), [2]))
    graph = optimized(s.giving(s(ops.Transpose(), s(ops.Mul(), x, scale), [0, 2, 1])))
    assert codes(graph).count("TRANSPOSE") == 2


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_keep_their_results_and_gain_no_transpose(seed, monkeypatch):
    random, s = np.random.default_rng(seed), Sketch((3, 3, 3), (3, 3, 3))
    tensors = list(s.graph.inputs)
    steps = [
        *[lambda x, y: s(ops.Transpose(), x, random.permutation(x.rank).tolist())] * 3,
        lambda x, y: s(ops.Add(), x, y),
        lambda x, y: s(ops.Mul(), s(ops.Tanh(), x), noise(3, 1)),
        lambda x, y: s(ops.Softmax(), x),
        lambda x, y: s(ops.Mean(keep_dims=x.rank < 3 or random.random() < 0.5), x, [int(random.integers(x.rank))]),
    ]
    for _ in range(16):
        tensors.append(steps[random.integers(len(steps))](*(tensors[-1 - i] for i in random.integers(2, size=2))))
    graph = s.giving(tensors[-1], tensors[-2], tensors[9])
    without = graph.copy()
    optimized(graph)
    monkeypatch.setattr(layout, "remove_transposes", lambda graph: False)
    passes.optimize(without)
    assert codes(graph).count("TRANSPOSE") <= codes(without).count("TRANSPOSE")


def test_the_work_grows_as_the_graph_does(monkeypatch):
    def looks(blocks):
        def middle(s, x):
            for _ in range(blocks):
                x = s(ops.Add(), x, conv(s, s(ops.Tanh(), x)))
            return x

        graph, calls = chain(middle), []
        readers = graph.readers
        monkeypatch.setattr(graph, "readers", lambda tensor: calls.append(tensor) or readers(tensor))
        passes.optimize(graph)
        assert "TRANSPOSE" not in codes(graph)
        return len(calls)

    assert looks(200) < 11 * looks(20)


def test_the_summary_lists_those_that_remain_in_a_tflite_source(tmp_path):
    def notes(middle):
        (tmp_path / "m.tflite").write_bytes(flatbuffer.write(chain(middle)).to_bytes())
        return [line for line in str(nnexport.export(tmp_path / "m.tflite").report).splitlines() if "remain" in line]

    assert not notes(MIDDLES["residual"])
    (note,) = notes(lambda s, x: s(ops.Softmax(), x))
    assert "TRANSPOSE ops that remain (2)" in note and "'transpose:2'" in note
