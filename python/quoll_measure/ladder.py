"""The largest context that a launch command serves, proved by a completion that fills it."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import dataclass
from typing import Any

from quoll_measure import code_text, launcher, options
from quoll_measure.blocks import Block, Command, Lines, Note, Table, fixed, gib, short_count
from quoll_measure.conversation import Conversation
from quoll_measure.errors import ServerFailure, UsageError
from quoll_measure.launch_line import LaunchLine, for_use, line_of
from quoll_measure.memory import MemoryWatch
from quoll_measure.results import Journal, Run
from quoll_measure.speed import speed_of
from quoll_measure.terminal import say

TITLE = "Ladder"
SMALLEST_CONTEXT = 1024
GRAIN = 256  # servers round a context to this
LAST_TURN, LAST_REPLY = 64, 32  # tokens


@dataclass
class Rung:
    context: int
    failure: str | None = None
    prompt_tokens: int | None = None  # of the completion that proved it
    prefill: float | None = None
    decode: float | None = None
    resident: int | None = None
    swap_growth: int | None = None


def _rungs(run: Run) -> list[Rung]:
    return [Rung(**record) for record in run.records]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--start", type=options.tokens, default="4K", metavar="TOKENS", help="default: %(default)s")
    add("--limit", type=options.tokens, default="256K", metavar="TOKENS", help="default: %(default)s")
    add(
        "--refine",
        type=options.whole,
        default=2,
        metavar="N",
        help="times to halve the gap below the first failure (default: %(default)s)",
    )
    add(
        "--fill",
        type=options.whole,
        default=90,
        metavar="PERCENT",
        help="of each context that the prompt takes; 0 is quick and proves less (default: %(default)s)",
    )
    code_text.add_flag(parser)
    launcher.add_flags(parser)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    if not SMALLEST_CONTEXT <= args.start <= args.limit:
        raise UsageError(f"--start must be at least {SMALLEST_CONTEXT:,}, and no more than --limit.")
    if args.fill > 95:
        raise UsageError("--fill must be 95 or less, to leave room for a reply.")
    line_of(args).check_placeholders("context")
    return {"command": str(line_of(args)), "fill": args.fill}


def next_context(rungs: list[Rung], start: int, limit: int, refine: int) -> int | None:
    """Doubles until a failure, and then halves the gap between the best rung and the lowest failure."""
    served = max((rung.context for rung in rungs if not rung.failure), default=0)
    failures = [i for i, rung in enumerate(rungs) if rung.failure]
    if not failures:
        return min(2 * served or start, limit) if served < limit else None
    middle = (served + min(rungs[i].context for i in failures)) // 2 // GRAIN * GRAIN
    halvings = len(rungs) - 1 - failures[0]
    return middle if served and middle > served and halvings < refine else None


def _try(context: int, code: str, prefill: float | None, args: argparse.Namespace, run: Run) -> Rung:
    try:
        with launcher.launch(line_of(args).set(context=context), args) as server:
            run.use(server.endpoint)
            with MemoryWatch(server.endpoint, server.pid) as watch:
                conversation = Conversation(server.endpoint, code, prefill)
                length = context * args.fill / 100
                conversation.grow_to(length - LAST_TURN)
                turn = conversation.add(length - conversation.length, LAST_REPLY)
                memory = watch.take_peak()
            if not turn.first_token_seconds:
                raise ServerFailure("The server counted tokens, but sent no text.")
    except ServerFailure as failure:
        return Rung(context, str(failure))
    speed = speed_of([turn])
    return Rung(
        context, None, turn.prompt_tokens, speed.prefill, speed.decode, memory.resident, memory.swap_growth
    )


def measure(args: argparse.Namespace, journal: Journal) -> None:
    run, code = journal.run, code_text.read(args.text)
    while context := next_context(_rungs(run), args.start, args.limit, args.refine):
        say(f"Context {short_count(context)}")
        best = _best(run)
        rung = _try(context, code, best.prefill if best else None, args, run)
        if rung.failure and best is None:
            raise ServerFailure(
                f"The command does not serve {short_count(context)}. {rung.failure}\n"
                "Check the command, or give a smaller --start."
            )
        journal.add(rung)
        say(f"  {rung.failure or f'served a prompt of {rung.prompt_tokens:,} tokens'}")


def _best(run: Run) -> Rung | None:
    return max(
        (rung for rung in _rungs(run) if not rung.failure), key=lambda rung: rung.context, default=None
    )


def summarise(run: Run) -> dict[str, Any]:
    best = _best(run)
    line = LaunchLine(tuple(shlex.split(run.settings["command"])))
    return {"context": best.context, "command": for_use(line.set(context=best.context))} if best else {}


def present(runs: list[Run]) -> list[Block]:
    columns = ["Context", "Result", "Prompt tokens", "Decode tok/s", "Server GiB", "Swap +GiB"]
    blocks: list[Block] = []
    commands: list[Block] = []
    memory, decode = (
        Lines("The server's memory, GiB", "Context", {}),
        Lines("Decode, tokens a second", "Context", {}),
    )
    for run in runs:
        rungs = sorted(_rungs(run), key=lambda rung: rung.context)
        rows = [
            [short_count(r.context), "failed" if r.failure else "served", fixed(r.prompt_tokens, 0)]
            + [fixed(r.decode), gib(r.resident), gib(r.swap_growth)]
            for r in rungs
        ]
        blocks.append(Table(run.label, columns, rows))
        blocks += [Note(f"{short_count(r.context)}: {r.failure}") for r in rungs if r.failure]
        memory.series[run.label] = [(r.context, r.resident / 2**30) for r in rungs if r.resident]
        decode.series[run.label] = [(r.context, r.decode) for r in rungs if r.decode]
        if best := _best(run):
            if run.complete and not any(rung.failure for rung in rungs):
                blocks.append(Note("Every rung was served. Resume with a higher --limit to go on."))
            if (best.swap_growth or 0) > 2**29:
                text = f"Swap grew by {gib(best.swap_growth)} GiB at {short_count(best.context)}."
                blocks.append(Note(f"{text} A smaller context will be faster.", warning=True))
            proof = f"{short_count(best.context)}, proved by a prompt of {best.prompt_tokens:,} tokens"
            commands.append(Command(f"The best command of {run.label} ({proof}):", summarise(run)["command"]))
    return [*blocks, memory, decode, *commands]
