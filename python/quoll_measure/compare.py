"""Two models score the same items with the user's prompt: can one stand in for the other?"""

from __future__ import annotations

import argparse
import csv
import io
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from quoll_measure import options
from quoll_measure.agreement import Agreement, agreement_of
from quoll_measure.blocks import Bars, Block, Excerpts, Note, Scatter, Table, fixed, gib, with_interval
from quoll_measure.client import Endpoint
from quoll_measure.errors import ServerFailure, UsageError
from quoll_measure.items import Item, read_items
from quoll_measure.memory import MemoryWatch
from quoll_measure.reply import Reply
from quoll_measure.results import Journal, Run, digest, write_whole
from quoll_measure.scores import read_score
from quoll_measure.speed import Turn, speed_of, turn_of
from quoll_measure.terminal import Progress, printable, say

TITLE = "Model comparison"
SIDES = ("a", "b")
EXCERPT = 300  # characters of an item that results keep


@dataclass
class Judgement:
    side: str
    name: str
    text: str
    answer: str
    trouble: str | None  # why the answer is not read for a score
    score: float | None
    seconds: float
    turn: Turn
    resident: int | None


Pair = tuple[Judgement, Judgement]


def _judgements(run: Run, side: str) -> list[Judgement]:
    return [replace(Judgement(**r), turn=Turn(**r["turn"])) for r in run.records if r["side"] == side]


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression ({error})") from None


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("items", type=Path, metavar="ITEMS", help="a CSV or JSON Lines file")
    options.add_prompt_flags(parser, "asks for a score; {column} stands for an item's cell", required=True)
    add("--threshold", type=options.number, required=True, metavar="X", help="the lowest score that passes")
    add("--scale", type=options.number, nargs=2, metavar=("LOW", "HIGH"), help="other numbers are not scores")
    add("--score-pattern", type=_pattern, metavar="REGEX", help="finds the score in an answer")
    add("--id", metavar="COLUMN", help="names an item (default: the column id, or else its line)")
    add("--encoding", default="utf-8", metavar="NAME", help="of ITEMS (default: %(default)s)")
    add("--budget", type=options.tokens, default="4K", metavar="TOKENS", help="default: %(default)s")
    add("--temperature", type=options.number, default=0.0, metavar="X", help="default: 0, greedy")
    add("--only", choices=SIDES, help="ask one model now, and the other with --resume")
    for side in SIDES:
        add = parser.add_argument_group(f"model {side.upper()}").add_argument
        add(f"--url-{side}", default=options.DEFAULT_URL, metavar="URL", help="default: %(default)s")
        add(f"--model-{side}", metavar="NAME", help="default: the one that the server lists")
        add(f"--api-key-{side}", metavar="KEY", help=f"default: ${options.KEY_VARIABLE}_{side.upper()}")
        add(f"--pid-{side}", type=options.count, metavar="PID", help="default: the process that listens")


def _items(args: argparse.Namespace) -> tuple[list[Item], list[int]]:
    return read_items(args.items, options.prompt_text(args) or "", id_column=args.id, encoding=args.encoding)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    if args.scale and not args.scale[0] <= args.threshold <= args.scale[1]:
        raise UsageError("--threshold must lie within --scale, which takes the low end first.")
    items, _ = _items(args)
    return {
        "prompt": options.prompt_text(args),
        "items": {"count": len(items), "digest": digest([item.prompt for item in items])},
        "budget": args.budget,
        "temperature": args.temperature,
    }


def _score(answer: str, args: argparse.Namespace) -> float | None:
    score = read_score(answer, args.score_pattern)
    return None if score is not None and args.scale and not args.scale[0] <= score <= args.scale[1] else score


def _ask(item: Item, endpoint: Endpoint, args: argparse.Namespace) -> tuple[Reply, str | None]:
    """The reply, and any trouble. An item that a working server fails twice must not hold up the rest."""
    messages = [{"role": "user", "content": item.prompt}]
    for _ in range(2):
        try:
            reply = endpoint.chat(messages, max_tokens=args.budget, temperature=args.temperature)
            return reply, "cut by the budget" if reply.finish_reason == "length" else None
        except ServerFailure as failure:
            if not endpoint.can_generate():
                raise
            trouble = str(failure)
    return Reply(), trouble


def _judge(
    side: str, items: list[Item], endpoint: Endpoint, args: argparse.Namespace, journal: Journal
) -> None:
    done = len(_judgements(journal.run, side))
    say(f"Model {side.upper()}: {endpoint.model} at {endpoint.url}")
    progress = Progress(len(items), done)
    with MemoryWatch(endpoint, vars(args)[f"pid_{side}"]) as watch:
        for item in items[done:]:
            reply, trouble = _ask(item, endpoint, args)
            score = None if trouble else _score(reply.answer, args)
            cost = reply.seconds, turn_of(reply), watch.take_peak().resident
            journal.add(Judgement(side, item.name, item.text[:EXCERPT], reply.answer, trouble, score, *cost))
            progress.step(f"{item.name}: {trouble or _shown(score) or 'no score'}")


def _mention(what: str, cases: list[str]) -> None:
    if cases:
        say(
            f"{what}: {', '.join(cases[:10])}" + (f" and {len(cases) - 10} more." if len(cases) > 10 else ".")
        )


def measure(args: argparse.Namespace, journal: Journal) -> None:
    run, (items, blank_lines) = journal.run, _items(args)
    _mention("Rows with nothing in the prompt's columns are passed over", [f"line {n}" for n in blank_lines])
    _mention(
        "Items are sent with a blank", [f"{item.name} ({item.blank[0]})" for item in items if item.blank]
    )
    # How answers are read may change on resuming, with no need to ask again.
    pattern = args.score_pattern and args.score_pattern.pattern
    run.settings |= {"threshold": args.threshold, "scale": args.scale, "score_pattern": pattern}
    for record in run.records:
        record["score"] = None if record["trouble"] else _score(record["answer"], args)

    sides = [side for side in SIDES if args.only in (None, side) and len(_judgements(run, side)) < len(items)]
    endpoints = {side: options.endpoint_of(args, suffix=f"_{side}") for side in sides}
    for side, endpoint in endpoints.items():
        run.use(endpoint, side)
    if len(endpoints) == 2 and run.servers["a"] == run.servers["b"]:
        raise UsageError(
            f"A and B are both {endpoints['a'].model} at {endpoints['a'].url}. Give --url-b or --model-b. "
            "To serve them one after the other, add --only a, and later --resume instead."
        )
    for side, endpoint in endpoints.items():
        _judge(side, items, endpoint, args, journal)
    write_whole(journal.path.with_suffix(".scores.csv"), scores_csv(run))


def _pairs(run: Run) -> list[Pair]:
    return list(zip(*(_judgements(run, side) for side in SIDES)))


def _scores(run: Run) -> list[tuple[float, float]]:
    return [(a.score, b.score) for a, b in _pairs(run) if a.score is not None and b.score is not None]


def _disagree(pair: Pair, threshold: float) -> bool:
    a, b = pair[0].score, pair[1].score
    return a is not None and b is not None and (a >= threshold) != (b >= threshold)


def _shown(score: float | None) -> str:
    return "" if score is None else f"{score:g}"


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that starts like a formula for one, unless an apostrophe comes first."""
    return printable(f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text)


def scores_csv(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(["item", "score_a", "score_b", "disagree", "text", "answer_a", "answer_b"])
    for a, b in _pairs(run):
        disagree = "yes" if _disagree((a, b), run.settings["threshold"]) else ""
        texts = map(_inert, (a.text, a.answer, b.answer))
        writer.writerow([_inert(a.name), _shown(a.score), _shown(b.score), disagree, *texts])
    return "\ufeff" + text.getvalue()  # by which Excel knows UTF-8


def _agreement(run: Run) -> Agreement:
    return agreement_of(_scores(run), run.settings["threshold"])


def summarise(run: Run) -> dict[str, Any]:
    return asdict(_agreement(run))


def _model(run: Run, side: str) -> str:
    return f"{side.upper()}: {run.servers.get(side, {}).get('model', 'not asked yet')}"


def _model_row(run: Run, side: str) -> list[str]:
    judgements = _judgements(run, side)
    scores = [j.score for j in judgements if j.score is not None]
    seconds = [j.seconds for j in judgements if j.seconds]
    speed = speed_of([j.turn for j in judgements])
    return [
        _model(run, side),
        str(len(scores)),
        str(sum(score >= run.settings["threshold"] for score in scores)),
        fixed(fmean(scores) if scores else None, 2),
        fixed(fmean(seconds) if seconds else None, 2),
        fixed(speed.prefill),
        fixed(speed.decode),
        gib(max((j.resident for j in judgements if j.resident), default=None)),
    ]


def _warnings(run: Run, agreement: Agreement) -> list[str]:
    texts = []
    for side in SIDES:
        judgements = _judgements(run, side)
        if run.complete and len(judgements) < run.settings["items"]["count"]:
            texts.append(f"Model {side.upper()} has yet to answer. Put --resume in place of --only.")
        if unscored := [j for j in judgements if j.score is None]:
            texts.append(
                f"{len(unscored)} answers of {side.upper()} have no clear score and are left out, which "
                f"may bias the rest. {sum(bool(j.trouble) for j in unscored)} of them were cut or "
                "refused; to read the others again, resume with --score-pattern. The report has them."
            )
    if _pairs(run) and agreement.items < agreement.items_needed:
        texts.append(
            f"Too few items to decide: both models scored {agreement.items}, and it takes about "
            f"{agreement.items_needed} to know their agreement to within ten points."
        )
    if agreement.items > 1 and agreement.r is None:
        texts.append("A model gave every item the same score, so there is no correlation to compute.")
    return texts


def _present_run(run: Run) -> list[Block]:
    agreement, threshold = _agreement(run), run.settings["threshold"]
    columns = ["Model", "Scored", "Passed", "Mean", "s/item", "Prefill tok/s", "Decode tok/s", "Server GiB"]
    figures = [
        ["Items that both scored", str(agreement.items)],
        ["Pearson's r", with_interval(agreement.r, agreement.r_interval)],
        [f"Agreement at {threshold:g}", with_interval(agreement.agreed, agreement.agreed_interval)],
        ["Agreement by chance", fixed(agreement.by_chance, 3)],
        ["Passed by A only, by B only", f"{agreement.only_a_passes}, {agreement.only_b_passes}"],
        ["Mean of B minus A", fixed(agreement.mean_difference, 2)],
    ]
    split = [pair for pair in _pairs(run) if _disagree(pair, threshold)]
    split.sort(key=lambda pair: -abs((pair[0].score or 0) - (pair[1].score or 0)))
    rows = [[a.name, _shown(a.score), _shown(b.score), a.text] for a, b in split]
    judgements = {side: _judgements(run, side) for side in SIDES}
    unscored = [
        (f"{j.name}, model {side.upper()}: {j.trouble or 'no clear score'}", j.answer)
        for side in SIDES
        for j in judgements[side]
        if j.score is None
    ]
    seconds = [(_model(run, side), fmean(j.seconds for j in js)) for side, js in judgements.items() if js]
    return [
        Table(run.label, columns, [_model_row(run, side) for side in SIDES]),
        Table("Agreement", ["Measure", "Value (95 % interval)"], figures),
        *([Table("Disagreements, the widest first", ["Item", "A", "B", "Text"], rows, 10)] if rows else []),
        *(Note(text, warning=True) for text in _warnings(run, agreement)),
        Scatter("Scores", _model(run, "a"), _model(run, "b"), _scores(run), threshold),
        Bars("Seconds for an item", seconds, decimals=2),
        Excerpts("Answers that disagree", [(a.name, f"A: {a.answer}\n\nB: {b.answer}") for a, b in split]),
        Excerpts("Answers without a score", unscored),
    ]


def present(runs: list[Run]) -> list[Block]:
    return [block for run in runs for block in _present_run(run)]
