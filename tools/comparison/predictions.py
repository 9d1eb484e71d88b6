"""Next-token distributions, and the distance between two sets of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FLOAT_BOUND = 1e-4  # on the mean KL divergence, for float weights
QUANTISED_RATIO = 1.5  # on the mean KL from the dequantised model, over llama.cpp's own


@dataclass(frozen=True)
class Probe:
    """Asks for the `top` likeliest tokens after `tokens[:n]`, for each n in `lengths`."""

    tokens: list[int]
    lengths: list[int]
    top: int


@dataclass(frozen=True)
class Predictions:
    """A row for each position, likeliest token first."""

    ids: NDArray[np.integer]
    logprobs: NDArray[np.floating]


@dataclass(frozen=True)
class Distance:
    mean_kl: float
    worst_kl: float
    same_top_token: float  # the share of positions

    def __str__(self) -> str:
        return (
            f"mean KL {self.mean_kl:.2e}, worst KL {self.worst_kl:.2e}, "
            f"same top token at {self.same_top_token:.1%} of positions"
        )


def _divergence(expected: dict[int, float], actual: dict[int, float]) -> float:
    # A token that only one side lists gets the other side's value nearest to it that the list allows.
    expected_floor, actual_floor = min(expected.values()), min(actual.values())
    pairs = [(p, actual.get(token, min(p, actual_floor))) for token, p in expected.items()]
    pairs += [(min(q, expected_floor), q) for token, q in actual.items() if token not in expected]
    log_p, log_q = np.array(pairs).T
    # Adding q - p, which sums to zero over a whole vocabulary, makes every term non-negative. So a
    # partial sum is a lower bound, and rounding in a program's softmax has no first-order effect.
    return float(np.sum(np.exp(log_p) * (log_p - log_q - 1) + np.exp(log_q)))


def _rows(predictions: Predictions) -> list[dict[int, float]]:
    rows = zip(predictions.ids.tolist(), predictions.logprobs.tolist(), strict=True)
    return [dict(zip(ids, logprobs, strict=True)) for ids, logprobs in rows]


def distance(expected: Predictions, actual: Predictions) -> Distance:
    """KL(expected || actual) in nats, over the tokens that either lists."""
    divergences = [_divergence(p, q) for p, q in zip(_rows(expected), _rows(actual), strict=True)]
    same_top = np.mean(expected.ids[:, 0] == actual.ids[:, 0])
    return Distance(float(np.mean(divergences)), float(np.max(divergences)), float(same_top))
