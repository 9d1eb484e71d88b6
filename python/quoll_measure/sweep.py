"""Speed by draft depth and KV type, and the fastest launch command."""

from __future__ import annotations

import argparse
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from quoll_measure import code_text, launcher, options
from quoll_measure.blocks import MISSING, Bars, Block, Command, Note, Table, fixed, gib, percent, short_count
from quoll_measure.conversation import Conversation, add_turn_flags, turns_of
from quoll_measure.errors import ServerFailure
from quoll_measure.launch_line import for_use, line_of
from quoll_measure.memory import MemoryWatch
from quoll_measure.results import Journal, Run
from quoll_measure.speed import speed_of
from quoll_measure.terminal import Progress, say

TITLE = "Sweep"
TIE = 0.03  # a smaller gain is within the noise, and not worth a coarser KV type or more drafting
AS_GIVEN = "keep"


@dataclass
class Trial:
    kv: str | None  # None leaves the command's own
    draft: int | None
    command: str
    failure: str | None = None
    prefill: float | None = None
    decode: float | None = None
    acceptance: float | None = None
    resident: int | None = None

    @property
    def name(self) -> str:
        return f"{self.kv or 'own KV'}, {'own draft' if self.draft is None else f'draft {self.draft}'}"


def _trials(run: Run) -> list[Trial]:
    return [Trial(**record) for record in run.records]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--drafts",
        type=options.list_of(lambda text: None if text == AS_GIVEN else options.whole(text)),
        default="0,2,4,8",
        metavar="LIST",
        help=f"draft depths, or {AS_GIVEN} for the command's own (default: %(default)s)",
    )
    add(
        "--kv",
        type=options.list_of(lambda text: None if text == AS_GIVEN else text),
        default="f16,q8_0",
        metavar="LIST",
        help=f"KV types, the most exact first, or {AS_GIVEN} (default: %(default)s)",
    )
    add(
        "--depth",
        type=options.tokens,
        default="4K",
        metavar="TOKENS",
        help="the conversation's length when speed is measured (default: %(default)s)",
    )
    code_text.add_flag(parser)
    add_turn_flags(parser)
    launcher.add_flags(parser)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    turns_of(args).check_fit(args.depth)
    swept = [name for name, values in (("kv", args.kv), ("draft", args.drafts)) if None not in values]
    line_of(args).check_placeholders(*swept)
    return {
        "command": str(line_of(args)),
        "depth": args.depth,
        "text": code_text.describe(args.text),
        "turns": asdict(turns_of(args)),
    }


def _try(kv: str | None, draft: int | None, code: str, args: argparse.Namespace, run: Run) -> Trial:
    line = line_of(args).set(**{k: v for k, v in (("kv", kv), ("draft", draft)) if v is not None})
    try:
        with launcher.launch(line, args) as server:
            run.use(server.endpoint)
            with MemoryWatch(server.endpoint, server.pid) as watch:
                speed = speed_of(Conversation(server.endpoint, code).measure_at(args.depth, turns_of(args)))
                resident = watch.take_peak().resident
    except ServerFailure as failure:
        return Trial(kv, draft, for_use(line), str(failure))
    return Trial(kv, draft, for_use(line), None, speed.prefill, speed.decode, speed.acceptance, resident)


def measure(args: argparse.Namespace, journal: Journal) -> None:
    run, code = journal.run, code_text.read(args.text)
    if not best(_trials(run)):
        run.records.clear()  # nothing worked, so the fault was not in the settings
    done = {(trial.kv, trial.draft) for trial in _trials(run)}
    missing = [pair for pair in product(args.kv, args.drafts) if pair not in done]
    progress = Progress(len(done) + len(missing), len(done))
    for kv, draft in missing:
        say(f"Starting with {Trial(kv, draft, '').name}")
        trial = _try(kv, draft, code, args, run)
        journal.add(trial)
        progress.step(f"{trial.name}: {trial.failure or f'{fixed(trial.decode)} tokens a second'}")
    if not best(_trials(run)):
        raise ServerFailure("No setting gave a speed. Check the command against the failures above.")


def best(trials: list[Trial]) -> Trial | None:
    """The first that decodes about as fast as the fastest."""
    fastest = max((trial.decode or 0 for trial in trials), default=0)
    return next((trial for trial in trials if trial.decode and trial.decode >= (1 - TIE) * fastest), None)


def summarise(run: Run) -> dict[str, Any]:
    trial = best(_trials(run))
    return {"kv": trial.kv, "draft": trial.draft, "command": trial.command} if trial else {}


def present(runs: list[Run]) -> list[Block]:
    columns = ["KV", "Draft", "Result", "Prefill tok/s", "Decode tok/s", "Accepted", "Server GiB"]
    blocks: list[Block] = []
    commands: list[Block] = []
    decode, prefill = Bars("Decode, tokens a second", []), Bars("Prefill, tokens a second", [])
    for run in runs:
        trials = _trials(run)
        winner = best(trials)
        rows = [
            [
                t.kv or MISSING,
                fixed(t.draft, 0),
                "failed" if t.failure else "best" if t is winner else "served",
            ]
            + [fixed(t.prefill), fixed(t.decode), percent(t.acceptance), gib(t.resident)]
            for t in trials
        ]
        blocks.append(
            Table(f"{run.label}, at a depth of {short_count(run.settings['depth'])}", columns, rows)
        )
        blocks += [Note(f"{trial.name}: {trial.failure}") for trial in trials if trial.failure]
        drafting = [trial for trial in trials if trial.draft and not trial.failure]
        if drafting and all(trial.acceptance is None for trial in drafting):
            text = (
                "The server reported no drafts. If it has no drafter, the draft depths differ only by noise."
            )
            blocks.append(Note(text, warning=True))
        prefix = f"{run.label}: " if len(runs) > 1 else ""
        decode.bars += [(prefix + trial.name, trial.decode) for trial in trials if trial.decode]
        prefill.bars += [(prefix + trial.name, trial.prefill) for trial in trials if trial.prefill]
        if winner:
            caption = f"The best command of {run.label} (the ladder finds its largest context):"
            commands.append(Command(caption, winner.command))
    return [*blocks, decode, prefill, *commands]
