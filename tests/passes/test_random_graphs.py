"""Seeded properties of graphs that nobody designed."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from nnexport import flatbuffer, ops, passes
from nnexport.datasets import open_dataset
from nnexport.errors import ShapeError
from nnexport.graph import DType, Target
from nnexport.graph.memory import memory_profile
from nnexport.ops import Activation, Padding
from nnexport.passes.aliasing import guard_shared_memory
from nnexport.quantization import Quantizer, Recipe
from nnexport.runtime import Runner
from nnexport.verification import verify
from tests.ops.kernels import KERNELS, runner
from tests.passes.helpers import Sketch, assert_same, optimized, random_feed, run

UNARY = [ops.Relu(), ops.Relu6(), ops.ReluN1To1(), ops.Relu0To1(), ops.Tanh(), ops.Logistic(), ops.HardSwish()]
UNARY += [ops.Neg(), ops.Abs(), ops.Elu(), ops.Gelu(), ops.LeakyRelu(alpha=0.1), ops.Softmax()]


def seeded(examples):
    return settings(
        phases=[Phase.generate],  # a smaller seed is no simpler
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


class Grower:
    """Adds one random step at a time, mostly to the newest tensor so that the rewrites find chains."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.add = Sketch((self.pick([1, 1, 2]), self.pick([1, 4, 5]), self.pick([1, 3, 6]), self.pick([1, 2, 3])))
        self.tensors = [self.add.x]
        self.matrices = {}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def values(self, *shape):
        return np.asarray(self.random.uniform(0.4, 1.2, shape) * self.random.choice([1, 1, -1], shape), np.float32)

    def fused(self):
        return {"fused_activation_function": self.pick([Activation.NONE] * 6 + list(Activation))}

    def unary(self, x):
        return self.add(self.pick(UNARY), x)

    def with_constant(self, x):
        axis = self.random.integers(x.rank)
        value = self.values(*self.pick([(), x.shape[-1:], (x.shape[axis], *[1] * (x.rank - 1 - axis))]))
        kind = self.pick([ops.Add, ops.Mul, ops.Sub, ops.Div])
        return self.add(kind(**self.fused()), *self.pick([(x, value), (x, value) if kind is ops.Div else (value, x)]))

    def clamp(self, x):
        return self.add(*self.pick([(ops.Maximum(), x, 0.0), (ops.Maximum(), x, -1.0), (ops.Minimum(), x, 1.0)]))

    def gate(self, x):
        gate = self.add(ops.Relu6(), self.add(ops.Add(), x, self.pick([3.0, 3.0, 2.0])))
        return self.add(ops.Mul(), x, self.add(ops.Mul(), gate, 1 / 6))

    def merge(self, x):
        other = self.pick([tensor for tensor in self.tensors if tensor.shape == x.shape])
        joined = ops.Concatenation(axis=int(self.random.integers(x.rank)))
        return self.add(self.pick([ops.Add(**self.fused()), ops.Sub(), ops.Mul(), ops.Maximum(), joined]), x, other)

    def dense(self, x):
        shape = (self.pick([1, 4, x.shape[-1]]), x.shape[-1])
        matrix = self.matrices.setdefault(shape, self.values(*shape) / shape[1] ** 0.5)
        if self.pick([False, False, True]):
            return self.add(ops.BatchMatMul(adj_y=True), x, matrix)
        bias = self.pick([[], [self.values(shape[0])]])
        return self.add(ops.FullyConnected(keep_num_dims=self.pick([False, True]), **self.fused()), x, matrix, *bias)

    def convolve(self, x):
        kernel, depth = (self.pick([1, 3]), self.pick([1, 2, 3])), x.shape[-1]
        options = {"padding": self.pick(list(Padding)), "stride_h": self.pick([1, 1, 2]), **self.fused()}
        if self.pick([False, True]):
            return self.add(ops.DepthwiseConv2D(**options), x, self.values(1, *kernel, depth) / 2, self.values(depth))
        return self.add(ops.Conv2D(**options), x, self.values(4, *kernel, depth) / (2 * depth**0.5), self.values(4))

    def pad(self, x):
        inner = self.random.integers(0, 2, (max(x.rank - 2, 0), 2)).tolist()
        return self.add(ops.Pad(), x, [[0, 0], *inner, [0, 0]])

    def pool(self, x):
        height, width = self.pick([(2, 2), (*x.shape, 1, 1)[1:3]])
        kind, padding = self.pick([ops.AveragePool2D, ops.MaxPool2D]), self.pick(list(Padding))
        return self.add(kind(padding=padding, filter_height=height, filter_width=width, stride_h=height, stride_w=2), x)

    def reduce(self, x):
        kind = self.pick([ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin])
        return self.add(kind(keep_dims=x.rank < 3 or self.pick([False, True])), x, [int(self.random.integers(x.rank))])

    def reshape(self, x):
        first, last = x.shape[0], x.shape[-1]
        return self.add(ops.Reshape(), x, self.pick([[first, -1], [-1, last], [1, -1, 1, last], [first, -1, last, 1]]))

    def transpose(self, x):
        kept = self.pick([0, 1, 1])
        return self.add(ops.Transpose(), x, [*range(kept), *(self.random.permutation(x.rank - kept) + kept).tolist()])

    def graph(self, steps):
        kinds = [self.unary, self.clamp, self.gate, self.merge, self.pad, self.pool, self.reduce]
        kinds += [self.with_constant] * 3 + [self.dense, self.convolve, self.reshape, self.transpose] * 2
        while len(self.tensors) <= steps:
            try:
                self.tensors.append(self.pick(kinds)(self.pick([self.tensors[-1]] * 8 + [self.pick(self.tensors)])))
            except ShapeError:
                continue  # that step does not fit this tensor
        return self.add.giving(
            *dict.fromkeys([self.tensors[-1], self.pick(self.tensors[1:] + self.tensors[-1:] * steps)])
        )


GRAPHS = st.builds(lambda seed, steps: Grower(seed).graph(steps), st.integers(0, 2**32), st.integers(2, 16))


@seeded(300)
@given(GRAPHS, st.sampled_from([Target.LITERT, Target.MICRO]))
def test_passes_keep_the_results(graph, target):
    feed, count = random_feed(graph, 1), len(graph)
    expected = run(graph, feed)
    assert len(optimized(graph)) <= count
    passes.legalize(graph, target, lambda node: [DType.FLOAT32])
    guard_shared_memory(graph)
    peak = max(memory_profile(graph))
    passes.schedule(graph)
    assert max(memory_profile(graph)) <= peak
    assert_same(runner(graph, KERNELS[target][0]).run(feed), expected)


@pytest.mark.parametrize(
    ("scheme", "target"),
    [(scheme, target) for scheme in ("int8", "int16") for target in Target] + [("uint8", Target.LITERT)],
    ids=str,
)
@seeded(15)
@given(graph=GRAPHS)
def test_quantized_graphs_verify_and_run_on_every_kernel_set(graph, scheme, target):
    records = np.stack([random_feed(graph, seed)[0] for seed in range(4)])
    passes.optimize(graph)
    quantizer = Quantizer(graph, Recipe.of(f"{scheme} | effort=fast", target=target), open_dataset(records, graph))
    built = quantizer.build(quantizer.plan)
    passes.schedule(built)
    assert verify(flatbuffer.write(built).to_bytes(), target=target).faults == ()
    feed = random_feed(graph)
    expected = Runner(graph).run(feed)
    for kernels in {*KERNELS[Target.LITERT], *KERNELS.get(target, ())}:
        for found, exact in zip(runner(built, kernels).run(feed), expected, strict=True):
            assert np.abs(found - exact).mean() <= 0.1 * max(np.abs(exact).max(), 1), kernels


@seeded(40)
@given(GRAPHS)
def test_full_effort_keeps_the_float_results_and_stays_close_in_int8(graph):
    records = np.stack([random_feed(graph, seed)[0] for seed in range(12)])
    passes.optimize(graph)
    quantizer = Quantizer(graph, Recipe.of("int8"), open_dataset(records, graph))
    unseen = [2 * random_feed(graph, 12)[0]]
    assert_same(run(quantizer.graph, unseen), run(graph, unseen))
    feed = random_feed(graph)
    for found, exact in zip(Runner(quantizer.build(quantizer.plan)).run(feed), run(graph, feed), strict=True):
        assert np.abs(found - exact).mean() <= 0.1 * max(np.abs(exact).max(), 1)
