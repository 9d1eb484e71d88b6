"""Speed and memory as one conversation grows, until a speed floor or a failure."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from quoll_measure import code_text, options
from quoll_measure.blocks import Block, Lines, Note, Table, fixed, gib, percent, short_count
from quoll_measure.client import Endpoint
from quoll_measure.conversation import Conversation, add_turn_flags, turns_of
from quoll_measure.errors import ContextFull, ServerFailure
from quoll_measure.memory import MemoryWatch, Usage
from quoll_measure.results import Journal, Run
from quoll_measure.speed import Speed, Turn, speed_of
from quoll_measure.terminal import say

TITLE = "Depth"
DEPTHS = [4096 << doublings for doublings in range(7)]


@dataclass
class Point:
    depth: int
    context: int  # the mean length of the measured prompts
    speed: Speed
    memory: Usage
    reuse_reported: bool
    turns: list[Turn]


def _points(run: Run) -> list[Point]:
    points = [
        replace(
            Point(**record),
            speed=Speed(**record["speed"]),
            memory=Usage(**record["memory"]),
            turns=[Turn(**turn) for turn in record["turns"]],
        )
        for record in run.records
    ]
    return sorted(points, key=lambda point: point.depth)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--depths",
        type=options.list_of(options.tokens),
        default=DEPTHS,
        metavar="LIST",
        help="default: 4K,8K,16K and so on to 256K",
    )
    add(
        "--floor",
        type=options.number,
        default=2,
        metavar="SPEED",
        help="stop once decoding is below so many tokens a second (default: %(default)s)",
    )
    add("--pid", type=options.count, help="the server's process (default: the one that listens at --url)")
    code_text.add_flag(parser)
    add_turn_flags(parser)
    options.add_server_flags(parser)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    turns_of(args).check_fit(min(args.depths))
    return {"text": code_text.describe(args.text), "turns": asdict(turns_of(args))}


def _below_floor(run: Run, floor: float) -> str:
    for point in _points(run)[-1:]:
        if point.speed.decode is not None and point.speed.decode < floor:
            return (
                f"Decoding fell below the floor of {floor:g} tokens a second at {short_count(point.depth)}."
            )
    return ""


def _end(run: Run, depth: int, failure: ServerFailure, endpoint: Endpoint) -> None:
    """A full context ends a run well. Anything else is raised again, with what is left of the server."""
    alive = endpoint.can_generate()
    if alive and isinstance(failure, ContextFull):
        reason = f"The context does not hold {short_count(depth)}. {failure}"
        if not run.records:
            raise ServerFailure(f"{reason} Give smaller --depths.")
        run.ending = reason
        return
    if alive:
        state = "still completes a short request"
    else:
        state = "still lists its model, but generation is dead" if endpoint.lists_models() else "is gone"
    run.ending = f"Failed at {short_count(depth)}. {failure} The server {state}."
    raise ServerFailure(run.ending)


def measure(args: argparse.Namespace, journal: Journal) -> None:
    run, endpoint = journal.run, options.endpoint_of(args)
    known = _points(run)
    conversation = Conversation(
        endpoint, code_text.read(args.text), known[-1].speed.prefill if known else None
    )
    run.use(endpoint)
    run.ending = _below_floor(run, args.floor)
    with MemoryWatch(endpoint, args.pid) as watch:
        for depth in sorted(set(args.depths) - {point.depth for point in known}):
            if run.ending:
                return
            say(f"Depth {short_count(depth)}")
            try:
                turns = conversation.measure_at(depth, turns_of(args))
            except ServerFailure as failure:
                _end(run, depth, failure, endpoint)
                return
            speed, context = speed_of(turns), round(fmean(turn.prompt_tokens or 0 for turn in turns))
            journal.add(Point(depth, context, speed, watch.take_peak(), conversation.reports_reuse, turns))
            say(f"  prefill {fixed(speed.prefill)}, decode {fixed(speed.decode)} tokens a second")
            run.ending = _below_floor(run, args.floor)


def summarise(run: Run) -> dict[str, Any]:
    return {"deepest": max((point.depth for point in _points(run)), default=None)}


def _row(point: Point) -> list[str]:
    speed, memory = point.speed, point.memory
    return [
        short_count(point.depth),
        fixed(point.context, 0),
        fixed(speed.prefill),
        fixed(speed.decode),
        fixed(speed.first_token_seconds, 2),
        percent(speed.acceptance),
        *map(gib, (memory.resident, memory.machine_growth, memory.swap_growth)),
    ]


def present(runs: list[Run]) -> list[Block]:
    def chart(title: str, value: Callable[[Point], float | None], unit: float = 1) -> Lines:
        series = {
            run.label: [(float(p.context), y / unit) for p in _points(run) if (y := value(p)) is not None]
            for run in runs
        }
        return Lines(title, "Tokens of context", series)

    columns = ["Depth", "Context", "Prefill tok/s", "Decode tok/s", "First token s", "Accepted"]
    columns += ["Server GiB", "RAM +GiB", "Swap +GiB"]
    blocks: list[Block] = []
    for run in runs:
        points = _points(run)
        blocks.append(Table(run.label, columns, [_row(point) for point in points]))
        if run.ending:
            blocks.append(Note(run.ending, warning=not run.complete))
        if not all(point.reuse_reported for point in points):
            text = "The server does not say what it took from a cache, so prefill counts only the new tokens."
            blocks.append(Note(text))
    return [
        *blocks,
        chart("Decode, tokens a second", lambda p: p.speed.decode),
        chart("Prefill, tokens a second", lambda p: p.speed.prefill),
        chart("Time to the first token, seconds", lambda p: p.speed.first_token_seconds),
        chart("Drafted tokens accepted, %", lambda p: p.speed.acceptance, 0.01),
        chart("The server's memory, GiB", lambda p: p.memory.resident, 2**30),
        chart("Growth of swap, GiB", lambda p: p.memory.swap_growth, 2**30),
    ]
