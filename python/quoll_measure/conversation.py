"""A conversation about code that grows to chosen lengths, with no tokenizer but the server's own counts."""

from __future__ import annotations

import argparse
import secrets
from dataclasses import dataclass

from quoll_measure import options
from quoll_measure.client import Endpoint, Message
from quoll_measure.errors import ContextFull, ServerFailure, UsageError
from quoll_measure.speed import Turn, speed_of, turn_of
from quoll_measure.terminal import say

QUESTION = "\n\nExplain this code in detail, step by step. Then write thorough tests for it."
FRAME = len(QUESTION) + 24  # characters of a turn beside its code, the template's included
OPENING_CHARACTERS = 200
FILLER_REPLY = 8  # tokens; enough to get past a tag that the server hides
SMALLEST_STEP = 160  # tokens; it must exceed a turn's frame, even at a token for each byte
# A step covers this share of the way, so that code that is denser than expected does not overshoot.
STEP_SHARE = 0.7
# Measured turns end at this share of a depth, so that a context of just that size holds them.
DEPTH_SHARE = 0.97


@dataclass
class Turns:
    """The measured turns at one depth."""

    repeats: int
    prompt_tokens: int
    reply_tokens: int

    @property
    def least_depth(self) -> int:
        return round((self.repeats * (self.prompt_tokens + self.reply_tokens) + 128) / DEPTH_SHARE)

    def check_fit(self, depth: int) -> None:
        if depth < self.least_depth:
            raise UsageError(
                f"The measured turns take about {self.least_depth:,} tokens, more than a depth of {depth:,}. "
                "Raise the depth, or lower --repeats, --turn-tokens or --reply-tokens."
            )


def add_turn_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("measured turns").add_argument
    add("--repeats", type=options.count, default=3, metavar="N", help="default: %(default)s")
    add(
        "--turn-tokens",
        type=options.tokens,
        default=512,
        metavar="N",
        help="each adds (default: %(default)s)",
    )
    add(
        "--reply-tokens", type=options.tokens, default=128, metavar="N", help="at most (default: %(default)s)"
    )


def turns_of(args: argparse.Namespace) -> Turns:
    return Turns(args.repeats, args.turn_tokens, args.reply_tokens)


class Conversation:
    def __init__(self, endpoint: Endpoint, code: str, prefill: float | None = None) -> None:
        self._endpoint, self._code = endpoint, code
        self._prefill = prefill  # tokens a second, as last seen
        self._messages: list[Message] = []
        self._sent = 0  # characters of the code
        self._prompt_tokens = 0  # of the last request
        self._characters_per_token = 3.0
        self.length = 0  # tokens, with the last answer
        self.reports_reuse = True

    def _ask(self, characters: int, reply_tokens: int) -> Turn:
        piece = self._code[self._sent : self._sent + characters]
        if len(piece) < characters:
            raise UsageError(f"The text ran out at {self.length:,} tokens. Give --text a larger one.")
        # No cache, not even one on disk from an earlier run, has seen a conversation that starts like this.
        opening = "" if self._messages else f"Review {secrets.token_hex(4)}.\n\n"
        question = {"role": "user", "content": opening + piece + QUESTION}
        # Allow for a server that reads the whole prompt again, at a quarter of the speed.
        expected = self.length + characters / self._characters_per_token
        reply = self._endpoint.chat(
            [*self._messages, question],
            prefill_seconds=4 * expected / self._prefill if self._prefill else 0,
            max_tokens=reply_tokens,
        )
        if reply.prompt_tokens is None or (reply.reply_tokens is None and reply.first_token_seconds):
            raise UsageError(
                "The server's streams have no token counts, so speeds cannot be measured. "
                "Use a release of it that honours stream_options.include_usage."
            )
        if not reply.reply_tokens:
            raise ServerFailure("The server answered, but generated no token.")
        if reply.prompt_tokens <= self._prompt_tokens:
            raise ContextFull(f"The server cut a longer prompt to {reply.prompt_tokens:,} tokens.")

        turn = turn_of(reply, presumed_cached=min(self.length, reply.prompt_tokens - 1))
        self.reports_reuse = reply.cached_tokens is not None
        self._prefill = speed_of([turn]).prefill or self._prefill
        # The first estimate counts the system text as ours, so it is low, which is the safe side.
        added = max(reply.prompt_tokens - self.length, 1)
        self._characters_per_token = min((characters + FRAME) / added, 1.5 * self._characters_per_token)
        # Thinking is not sent back, as templates drop it. Some servers refuse an empty message.
        self._messages += [question, {"role": "assistant", "content": reply.answer.strip() or "Noted."}]
        self._sent += characters
        self._prompt_tokens = reply.prompt_tokens
        answer_share = len(reply.answer) / max(len(reply.answer) + len(reply.thinking), 1)
        self.length = reply.prompt_tokens + int(reply.reply_tokens * answer_share)
        return turn

    def add(self, tokens: float, reply_tokens: int) -> Turn:
        """One turn, which adds about so many tokens to the prompt."""
        return self._ask(max(round(tokens * self._characters_per_token) - FRAME, 16), reply_tokens)

    def grow_to(self, length: float) -> None:
        """Unmeasured turns, up to a little below the length. The first also warms the server."""
        if not self._messages:
            self._ask(OPENING_CHARACTERS, FILLER_REPLY)
        while (missing := length - self.length) > max(SMALLEST_STEP, 0.01 * length):
            say(f"  filling the context: {self.length:,} of {length:,.0f} tokens")
            # The estimate of a token's length is only as good as the text that it comes from.
            step = min(STEP_SHARE * missing, max(8 * self.length, 1024))
            try:
                self.add(step, FILLER_REPLY)
            except ContextFull:  # perhaps only because this code was far denser than the last
                self.add(step / 3, FILLER_REPLY)

    def measure_at(self, depth: int, turns: Turns) -> list[Turn]:
        end = DEPTH_SHARE * depth
        self.grow_to(end - turns.repeats * (turns.prompt_tokens + turns.reply_tokens))
        measured: list[Turn] = []
        for left in range(turns.repeats, 0, -1):
            say(f"  turn {len(measured) + 1} of {turns.repeats}, from {self.length:,} tokens")
            room = (end - self.length) / left - turns.reply_tokens
            measured.append(self.add(min(turns.prompt_tokens, room), turns.reply_tokens))
        if not any(turn.first_token_seconds for turn in measured):
            raise ServerFailure("The server counted tokens, but sent no text.")
        return measured
