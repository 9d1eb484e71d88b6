"""The measure that the accuracy tests rest on."""

import numpy as np
import pytest

from comparison.predictions import Predictions, distance


def best(probabilities, top):
    ids = np.argsort(-probabilities, axis=1)[:, :top]
    return Predictions(ids, np.log(np.take_along_axis(probabilities, ids, axis=1)))


P, Q = np.random.RandomState(0).dirichlet(np.full(50, 0.3), (2, 20))
KL = np.sum(P * np.log(P / Q), axis=1)


def test_over_a_whole_vocabulary_it_is_the_kl_divergence():
    measured = distance(best(P, 50), best(Q, 50))
    assert (measured.mean_kl, measured.worst_kl) == pytest.approx((KL.mean(), KL.max()))
    assert measured.same_top_token == np.mean(P.argmax(axis=1) == Q.argmax(axis=1))


def test_over_the_best_tokens_it_rises_towards_the_kl_divergence():
    means = [distance(best(P, top), best(Q, top)).mean_kl for top in (3, 10, 30)]
    assert 0.01 < means[0] < means[1] < means[2] < KL.mean()


def test_a_probability_that_is_not_a_number_meets_no_bound():
    broken = best(P, 50)
    broken.logprobs[3, 7] = np.nan
    assert not distance(best(P, 50), broken).mean_kl <= 1e9
