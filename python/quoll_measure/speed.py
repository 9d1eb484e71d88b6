"""Rates over several replies. Tokens and seconds are summed first, so a short reply weighs little."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from quoll_measure.reply import Reply
from quoll_measure.stats import ratio


@dataclass
class Turn:
    """The counts and times of one reply, as results keep them."""

    prompt_tokens: int | None
    computed_tokens: int | None  # of the prompt, those that did not come from a cache
    reply_tokens: int | None
    first_token_seconds: float | None
    decode_seconds: float | None
    drafted: int | None
    accepted: int | None


def turn_of(reply: Reply, presumed_cached: int = 0) -> Turn:
    """`presumed_cached` serves where the server does not say what it reused."""
    cached = presumed_cached if reply.cached_tokens is None else reply.cached_tokens
    return Turn(
        reply.prompt_tokens,
        None if reply.prompt_tokens is None else reply.prompt_tokens - cached,
        reply.reply_tokens,
        reply.first_token_seconds,
        reply.decode_seconds,
        reply.drafted,
        reply.accepted,
    )


@dataclass
class Speed:
    prefill: float | None  # tokens a second
    decode: float | None
    first_token_seconds: float | None  # the median
    acceptance: float | None  # the share of drafted tokens that were right


def _pooled(parts: list[tuple[float, float]]) -> float | None:
    return ratio(sum(part for part, _ in parts), sum(whole for _, whole in parts))


def speed_of(turns: Sequence[Turn]) -> Speed:
    waits = [t.first_token_seconds for t in turns if t.first_token_seconds]
    return Speed(
        _pooled(
            [
                (t.computed_tokens, t.first_token_seconds)
                for t in turns
                if t.computed_tokens and t.first_token_seconds
            ]
        ),
        # The first token is prefill's, so n tokens take n - 1 steps.
        _pooled(
            [(t.reply_tokens - 1, t.decode_seconds) for t in turns if t.reply_tokens and t.decode_seconds]
        ),
        median(waits) if waits else None,
        _pooled([(t.accepted or 0, t.drafted) for t in turns if t.drafted]),
    )
