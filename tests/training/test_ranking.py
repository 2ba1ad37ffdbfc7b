import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import ndcg_score

from gpugbdt.data.targets import Targets
from gpugbdt.devices import to_host
from gpugbdt.training.ranking import LambdaRank, mean_ndcg

from ..helpers import numbers, ranker

SIZES = st.lists(st.sampled_from([2, 3, 31, 33, 256, 257, 1100]), min_size=1, max_size=3)


def queries(device, sizes):
    random = np.random.default_rng(sum(sizes))
    qid = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    grades, scores = random.integers(0, 4, len(qid)).astype(float), random.normal(size=len(qid)).round(1)
    return Targets(device.upload(grades[None]), None, None, queries=qid), grades, scores


@given(SIZES, st.sampled_from([1, 10, 5000]))
def test_ndcg_matches_scikit_learn(device, sizes, cutoff):
    targets, grades, scores = queries(device, sizes)
    each = [
        ndcg_score([2 ** grades[rows] - 1], [scores[rows]], k=cutoff) if grades[rows].any() else 1.0
        for rows in (targets.queries == query for query in range(len(sizes)))
    ]
    assert mean_ndcg(device, targets, device.upload(scores), cutoff) == pytest.approx(np.mean(each))


def naive_lambdas(grades, scores):
    order, gains = np.argsort(-scores, kind="stable"), 2**grades - 1
    discounts = 1 / np.log2(np.arange(len(order)) + 2)
    ideal = np.sort(gains)[::-1][:32] @ discounts[:32]
    gradients, hessians, total = np.zeros(len(order)), np.zeros(len(order)), 0.0
    for first, second in itertools.product(range(min(32, len(order))), range(len(order))):
        low, high = sorted(order[[first, second]], key=grades.__getitem__)
        if first < second and grades[low] < grades[high]:
            weight = (gains[high] - gains[low]) * (discounts[first] - discounts[second]) / ideal
            weight /= 0.01 + abs(scores[high] - scores[low]) if np.ptp(scores) else 1
            wrong = special.expit(scores[low] - scores[high])
            gradients[[low, high]] += weight * wrong, -weight * wrong
            hessians[[low, high]] += weight * wrong * (1 - wrong)
            total += 2 * weight * wrong
    return np.array([gradients, hessians]) * (np.log2(1 + total) / total if total else 0)


@settings(max_examples=8)
@given(SIZES)
def test_lambdas_match_a_loop_over_pairs(device, sizes):
    targets, grades, scores = queries(device, sizes)
    results = device.xp.zeros((2, len(grades)))
    ranking = LambdaRank(device, targets, device.upload(scores), *results)
    ranking.borrow(*device.xp.ones_like(results))
    ranking.derive()
    for rows in (targets.queries == query for query in range(len(sizes))):
        assert_allclose(to_host(results)[:, rows], naive_lambdas(grades[rows], scores[rows]), atol=1e-8)


def test_a_ranker_learns_from_unsorted_queries_with_any_names():
    X, y = numbers(3000, noise=0.3)
    grades, qid = np.digitize(y, [2, 3, 4]), np.array([f"q{row % 100}" for row in range(3000)])
    model = ranker().fit(
        X[:2000], grades[:2000], qid=qid[:2000], eval_set=[(X[2000:], grades[2000:])], eval_qid=[qid[2000:]]
    )
    score = model.score(X[2000:], grades[2000:], qid=qid[2000:])
    assert score > 0.95
    assert score == pytest.approx(model.evals_result_["validation_0"]["ndcg@10"][-1])
