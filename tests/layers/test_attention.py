import numpy as np
import pytest

from nnexport.errors import ExportWarning
from nnexport.graph import Constant
from tests.layers.helpers import assert_close, noise, run, single, softmax


@pytest.mark.parametrize("magnitude", [1, 30])
def test_the_causal_mask_is_exact_for_any_scores_without_a_huge_constant(magnitude):
    query, value = noise(2, 1, 6, 4) * magnitude, noise(2, 1, 6, 4, seed=1)
    model = single("attention", "causal_mask=true", query, value)
    scores = np.where(np.tri(6), query @ value.swapaxes(2, 3), -np.inf)
    assert_close(run(model, query, value), softmax(scores) @ value)
    assert max(abs(t.data).max() for t in model.lower().tensors if isinstance(t, Constant)) < 20


def test_a_causal_mask_that_nntrainer_skips_draws_a_warning():
    query, value = noise(1, 1, 3, 4), noise(1, 1, 5, 4)
    with pytest.warns(ExportWarning, match="causal_mask=true has no effect"):
        found = run(single("attention", "causal_mask=true", query, value), query, value)
    assert_close(found, softmax(query @ value.swapaxes(2, 3)) @ value)


@pytest.mark.parametrize("heads", [1, 2])
def test_heads_at_rank_3_with_both_masks_and_returned_weights(heads):
    inputs = [noise(2, 3, 6), noise(2, 5, 4), noise(2, 5, 7), noise(2, 1, 3, 5)]
    props = "projected_key_dim=3 | projected_value_dim=4 | output_shape=5 | causal_mask=true"
    returned = "return_attention_weight=after | average_attention_weight=false"
    model = single("multi_head_attention", f"num_heads={heads} | {props} | {returned}", *inputs)
    arrays = model["it"].get_weights()
    q, k, v = ((x @ w + b).reshape(*x.shape[:2], heads, -1) for x, w, b in zip(inputs[:3], arrays[::2], arrays[1::2]))
    weights = softmax(np.where(np.tri(3, 5), np.einsum("nqhd,nkhd->nhqk", q, k) / 3**0.5 + inputs[3], -np.inf))
    result = np.einsum("nhqk,nkhd->nqhd", weights, v).reshape(2, 3, -1) @ arrays[6] + arrays[7]
    assert_close(run(model, *inputs), [result, weights])
