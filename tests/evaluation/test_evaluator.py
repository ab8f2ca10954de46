import json

import numpy as np
import pytest

from nnexport import ops
from nnexport.datasets import spool
from nnexport.errors import ExportWarning, ShapeError, UsageError
from nnexport.evaluation import Evaluator, Share, open_executor
from nnexport.graph import Emitter, Graph, Tensor
from nnexport.runtime import Runner
from tests.evaluation.models import NEAR, W, X, chain, dense, linear

A, B = X @ W.T, X @ NEAR.T


@pytest.mark.parametrize("batch", [1, 4])
def test_scores_match_numpy(batch):
    evaluator, candidate = Evaluator(linear(W, batch), X), linear(NEAR, batch)
    assert evaluator.evaluate(candidate) == pytest.approx(np.abs(A - B).mean(), rel=1e-5)


def test_neither_threads_nor_order_change_a_bit():
    expected = Evaluator(linear(W), X).compare(linear(NEAR))
    for jobs in (1, 3):
        with open_executor(jobs) as executor:
            evaluator = Evaluator(linear(W), X[::-1], executor=executor)
            assert evaluator.compare(linear(NEAR)) == expected
            assert evaluator.evaluate_many(map(linear, [NEAR, W, NEAR])) == [expected.mae, 0, expected.mae]


def test_the_reference_runs_once_even_if_its_outputs_go_to_disk(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    reference, runs = Runner(linear(W)), []
    run_many = reference.run_many
    monkeypatch.setattr(reference, "run_many", lambda stacks: runs.append(len(stacks[0])) or run_many(stacks))
    evaluator = Evaluator(reference, X)
    assert evaluator.evaluate_many([]) == runs == []
    assert evaluator.evaluate(linear(NEAR)) == evaluator.evaluate(linear(NEAR)) > 0
    assert sum(runs) == len(X)


def test_a_metric_of_the_users_own_cannot_spoil_the_reference():
    def peak(reference, candidate):
        reference -= candidate
        return np.abs(reference).max()

    expected = np.abs(A - B).max(axis=1).mean()
    assert Evaluator(linear(W), X, peak).evaluate_many([linear(NEAR)] * 2) == pytest.approx([expected] * 2, rel=1e-5)
    with pytest.raises(UsageError, match="one number"):
        Evaluator(linear(W), X, np.subtract).evaluate(linear(W))
    with pytest.raises(UsageError, match="not a function"):
        Evaluator(linear(W), X, "mae")


def two_ways(order, names="ab", shift=0.0):
    graph = Graph(Tensor(names[i], (1, (1, 3)[i])) for i in order)
    for i, tensor in zip(order, graph.inputs):
        graph.outputs.append(Emitter(graph, f"{tensor.name}2", ()).add(ops.Add(), tensor, [shift * (i == 0)]))
    return graph


def test_outputs_weigh_the_same_and_pair_by_name_else_by_position():
    evaluator = Evaluator(two_ways([0, 1]), [X[:, :1], X[:, 1:4]])
    assert evaluator.evaluate(two_ways([1, 0], shift=1.0)) == pytest.approx(0.5)
    assert evaluator.evaluate(two_ways([0, 1], "pq")) == 0
    with pytest.raises(ShapeError, match="input 'a' has shape"):
        evaluator.evaluate(two_ways([1, 0], "pq"))


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 3, 4, 5), "layout is channels-first"), ((2, 4, 5, 3), "--batch"), (None, "has 2")]
)
def test_a_candidate_that_is_not_comparable(shape, message):
    evaluator = Evaluator(chain(("n", ops.Neg()), shape=(1, 4, 5, 3)), np.ones((2, 4, 5, 3)))
    with pytest.raises(ShapeError, match=message):
        evaluator.evaluate(chain(("n", ops.Neg()), shape=shape) if shape else two_ways([0, 1]))


@pytest.mark.parametrize("one_hot", [False, True])
def test_comparison_matches_numpy(one_hot):
    labels = np.where(np.arange(101) < 80, A.argmax(axis=1), A.argmin(axis=1))
    data = {"x": X, "y": np.eye(7)[labels] if one_hot else labels}
    (output,) = Evaluator(linear(W), data).compare(linear(NEAR)).outputs
    assert output.sqnr_db == pytest.approx(10 * np.log10(np.sum(A**2) / np.sum((A - B) ** 2)), rel=1e-5)
    assert output.top1.value == np.mean(A.argmax(axis=1) == B.argmax(axis=1))
    common = [len(set(a.argsort()[-5:]) & set(b.argsort()[-5:])) for a, b in zip(A, B)]
    assert output.top5.value == pytest.approx(np.mean(common) / 5)
    assert output.reference_accuracy.value == 80 / 101
    assert output.candidate_accuracy.value == np.mean(B.argmax(axis=1) == labels)


def test_a_single_sigmoid_is_two_classes():
    first, second = (chain(dense(weights[:1]), ("p", ops.Logistic())) for weights in (W, NEAR))
    (output,) = Evaluator(first, (X, A[:, 0] > 0)).compare(second).outputs
    assert (output.reference_accuracy.value, output.top1.value) == (1, np.mean(A[:, 0] * B[:, 0] > 0))


def test_labels_beyond_the_classes_draw_a_warning():
    with pytest.warns(ExportWarning, match="labels fit no output"):
        Evaluator(linear(W), (X, np.arange(101))).compare(linear(W))


def test_wilson_interval():
    assert Share.of(81, 263) == pytest.approx((0.3080, 0.2553, 0.3662), abs=1e-4)


def test_nan_outputs_are_counted_and_stay_out_of_the_json():
    evaluator, candidate = Evaluator(linear(W), X), chain(dense(W), ("log", ops.Log()))
    (output,) = json.loads(json.dumps(evaluator.compare(candidate).to_json(), allow_nan=False))["outputs"]
    assert (output["mae"], output["sqnr_db"], output["reference_non_finite"]) == (None, -200, 0)
    assert output["candidate_non_finite"] == np.any(A < 0, axis=1).sum()
    assert evaluator.evaluate(candidate) == np.inf
