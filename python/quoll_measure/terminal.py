"""Results on standard output, and progress on standard error."""

from __future__ import annotations

import re
import sys
import textwrap
import time
import unicodedata

from quoll_measure.blocks import Block, Command, Note, Table

WIDEST_CELL = 60
UNSEEN = ("Cc", "Cf", "Cs")  # controls, format characters and lone surrogates
HARMLESS = "\n\u200c\u200d"  # the joiners are part of Persian words and of emoji
NUMERIC = re.compile(r"-|-?[\d,.]+( %|K)?")


def printable(text: str) -> str:
    """Spells out the characters that a terminal would obey, such as escapes and changes of direction."""
    return "".join(
        ascii(letter)[1:-1] if letter not in HARMLESS and unicodedata.category(letter) in UNSEEN else letter
        for letter in text
    )


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Progress:
    """A line for each finished step, with an estimate of the time left from the steps of this sitting."""

    def __init__(self, total: int, done: int = 0) -> None:
        self._total, self._done, self._done_before = total, done, done
        self._start = time.monotonic()

    def step(self, text: str) -> None:
        self._done += 1
        pace = (time.monotonic() - self._start) / (self._done - self._done_before)
        minutes = round(pace * (self._total - self._done) / 60)
        left = f" (about {minutes} min left)" if minutes else ""
        say(f"[{self._done}/{self._total}] {' '.join(text.split())}{left}")


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(letter) else 2 if unicodedata.east_asian_width(letter) in "WF" else 1
        for letter in text
    )


def _cell(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= WIDEST_CELL else f"{line[: WIDEST_CELL - 3]}..."


def numeric_columns(table: Table) -> list[bool]:
    return [all(NUMERIC.fullmatch(row[i]) for row in table.rows) for i in range(len(table.columns))]


def _table(table: Table) -> str:
    shown = table.rows[: table.terminal_rows]
    rows = [[_cell(text) for text in row] for row in [table.columns, *shown]]
    widths = [max(map(_width, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    numeric = numeric_columns(table)
    lines = [_cell(table.title)]
    for row in rows:
        gaps = [" " * (width - _width(text)) for text, width in zip(row, widths)]
        cells = [gap + text if right else text + gap for text, gap, right in zip(row, gaps, numeric)]
        lines.append("  ".join(cells).rstrip())
    if len(shown) < len(table.rows):
        lines.append(f"The report has {len(table.rows) - len(shown)} more.")
    return "\n".join(lines)


def show(blocks: list[Block]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            print(f"\n{_table(block)}")
        elif isinstance(block, Note):
            text = printable(" ".join(block.text.split()))
            wrapped = textwrap.fill(
                f"Warning: {text}" if block.warning else text, 110, break_on_hyphens=False
            )
            print(f"\n{wrapped}")
        elif isinstance(block, Command):
            print(printable(f"\n{block.caption}\n\n    {block.line}"))
    sys.stdout.flush()
