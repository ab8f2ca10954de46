"""Fits each op's integer weights and bias, in turn, to what the quantized ops before it really deliver."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnexport import ops, progress
from nnexport.graph import Array, Constant, DType, Graph, Node
from nnexport.quantization.calibration import Feed
from nnexport.quantization.rewrite import Quantized
from nnexport.quantization.rounding import round_compensating
from nnexport.quantization.stepper import Stepper
from nnexport.quantization.weights import weight_bounds

P = dict(rows=4096, ls=True, gptq=True, damp=(0.003, 0.03, 0.3), gd=0.01, bc=True)
_WIDEST = 4608


def fit_weights(reference: Graph, quantized: Quantized, feeds: Sequence[Feed]) -> None:
    """In place on the quantized graph."""
    graph = quantized.graph
    exact, rounded = Stepper(reference, feeds), Stepper(graph, feeds)
    nodes = [node for node in graph.nodes if _can_fit(graph, node)]
    for node in progress.track(nodes, "fitting weights", len(nodes)):
        origin = quantized.origins[node]
        _fit(graph, node, origin, exact.operand(origin), rounded.operand(node))


def _can_fit(graph: Graph, node: Node) -> bool:
    weighted = isinstance(node.op, ops.WeightedOp) and node.dtype is not DType.FLOAT32
    return weighted and graph.only_reader(node.inputs[1]) is node


def _fit(graph, node, origin, exact_input, stored_input):
    op = node.op
    weights, bias = origin.op.constants(origin)
    stored = node.inputs[1]
    W = op.as_matrices(node, weights)
    G, O, K = W.shape
    total = len(exact_input) * node.output.size // node.output.shape[-1]
    count = min(total, max(P["rows"], 4 * K), max(4_000_000 // (G * K), 8 * K, 512), 2**25 // (G * K))
    positions = np.sort(np.random.default_rng(0).choice(total, count, replace=False))
    q = node.operands[0].quantization
    Y = op.patches(node, exact_input, positions) @ W.transpose(0, 2, 1)
    X = op.patches(node, np.subtract(stored_input, q.zero_point, dtype=np.int16), positions).astype(np.float32)
    X *= np.float32(q.scale)
    has_bias = op.bias(node.inputs) is not None
    if has_bias:
        mx, my = X.mean(axis=1, keepdims=True), Y.mean(axis=1, keepdims=True)
        X -= mx
        Y -= my
    scales = np.broadcast_to(stored.quantization.scales, G * O).reshape(G, O, 1)
    zp = stored.quantization.zero_point
    low, high = weight_bounds(stored.dtype)
    Q = op.as_matrices(node, stored.data).astype(np.float32) - zp
    if K <= _WIDEST and count >= 8:
        cut = count * 3 // 4
        R = Y - X @ W.transpose(0, 2, 1)
        Xt, Xv = X[:, :cut], X[:, cut:]
        Ht = (Xt.transpose(0, 2, 1) @ Xt).astype(np.float64)
        H = Ht + Xv.transpose(0, 2, 1) @ Xv
        level = np.trace(H, axis1=1, axis2=2)[:, None, None] / K + q.scale**2 * 1e-3
        eye = np.eye(K)
        W2 = W
        if P["ls"]:
            Ct = Xt.transpose(0, 2, 1) @ R[:, :cut]
            best, choice = np.square(R[:, cut:] / scales.transpose(0,2,1)).sum(), None
            for d in P["damp"]:
                D = np.linalg.solve(Ht + d * level * eye, Ct).astype(np.float32)
                e = np.square((R[:, cut:] - Xv @ D) / scales.transpose(0,2,1)).sum()
                if e < best:
                    best, choice = e, d
            if choice:
                W2 = W + np.linalg.solve(H + choice * level * eye, X.transpose(0, 2, 1) @ R).transpose(0, 2, 1)
        if P["gptq"]:
            Q = round_compensating(W2 / scales, H + (P["gd"] + 0.1 * min(K / count, 10) ) * level * eye, low - zp, high - zp)
    new_bias = op.bias(node.inputs)
    if has_bias and P["bc"]:
        b = bias + (my - mx @ (Q * scales).transpose(0, 2, 1)).reshape(-1)
        new_bias = replace(new_bias, data=new_bias.quantization.quantize(b, new_bias.dtype))
    stored = replace(stored, data=op.from_matrices(node, Q + zp).astype(stored.dtype.numpy))
    graph.rewire(node, inputs=op.with_constants(node, stored, new_bias))
