"""HumanEval+ pass@1, with empty and budget-cut completions counted apart from wrong ones."""

from __future__ import annotations

import argparse
import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from quoll_measure import options
from quoll_measure.blocks import MISSING, Bars, Block, Excerpts, Note, Table, fixed, with_interval
from quoll_measure.errors import UsageError
from quoll_measure.evalplus_bridge import Problem, Scorer, read_problems
from quoll_measure.reply import Reply
from quoll_measure.results import Journal, Run
from quoll_measure.stats import ratio, wilson_interval
from quoll_measure.terminal import Progress, say

TITLE = "HumanEval+"
# evalplus's own wording, so that scores can be compared with those of its command.
SYSTEM = "You are a helpful assistant good at coding."
INSTRUCTION = (
    "Please provide a self-contained Python script that solves the following problem "
    "in a markdown code block:"
)
PUBLISHED = "Published for the 35B, base / plus: 0.939 / 0.921 with thinking, 0.951 / 0.915 without."
NOTICE = (
    "Scoring RUNS THE CODE THAT THE MODEL WRITES, on this machine and with your rights. evalplus limits\n"
    "its time and memory, but is no sandbox. Use a container for a model that you do not trust."
)


@dataclass
class Attempt:
    task_id: str
    budget: int
    kind: str  # "finished"; "cut" by the budget in the answer; or "empty", with no answer at all
    at_budget: bool
    thought: bool
    reply_tokens: int | None
    answer: str
    base: bool | None = None  # None until it is scored
    plus: bool | None = None


@dataclass
class Tally:
    """The problems as they stood once every rerun up to a budget was done."""

    budget: int
    problems: int
    empty: int
    empty_at_budget: int
    cut: int
    base: int | None  # None while any is unscored
    plus: int | None
    plus_of_finished: float | None


def _attempts(run: Run) -> list[Attempt]:
    return [Attempt(**record) for record in run.records]


def _latest(attempts: list[Attempt]) -> dict[str, Attempt]:
    return {attempt.task_id: attempt for attempt in sorted(attempts, key=lambda attempt: attempt.budget)}


def _problem_numbers(text: str) -> list[int]:
    ranges = [re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part.strip()) for part in text.split(",")]
    spans = [range(int(match[1]), int(match[2] or match[1]) + 1) for match in ranges if match]
    if len(spans) < len(ranges) or not all(spans):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of problem numbers, such as 0-19,42")
    return sorted({number for span in spans for number in span})


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--problems", type=_problem_numbers, metavar="LIST", help="a subset, such as 0-19,42")
    add(
        "--budget",
        type=options.tokens,
        metavar="TOKENS",
        help="the longest reply (default: 16K, or 2K with --thinking off)",
    )
    add(
        "--rerun-budget",
        type=options.tokens,
        metavar="TOKENS",
        help="ask again for only the empty and cut completions, with this larger budget",
    )
    add("--temperature", type=options.number, default=0.0, metavar="X", help="default: 0, greedy")
    add("--data", type=Path, metavar="FILE", help="HumanEvalPlus.jsonl.gz (default: evalplus downloads it)")
    consent = parser.add_mutually_exclusive_group().add_argument
    consent("--yes", action="store_true", help="run the generated code without asking")
    consent("--no-score", action="store_true", help="run no generated code; --resume scores it later")
    options.add_server_flags(parser)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    budget = args.budget or (2048 if args.thinking == "off" else 16384)
    if args.rerun_budget and args.rerun_budget <= budget:
        raise UsageError(f"--rerun-budget must be larger than the first budget, {budget:,} tokens.")
    return {
        "problems": args.problems,
        "budget": budget,
        "temperature": args.temperature,
        "thinking": args.thinking,
    }


def _chosen_problems(args: argparse.Namespace) -> dict[str, Problem]:
    problems = {problem["task_id"]: problem for problem in read_problems(args.data)}
    wanted = list(problems) if args.problems is None else [f"HumanEval/{number}" for number in args.problems]
    for task_id in wanted:
        if task_id not in problems:
            raise UsageError(f"There is no {task_id} among the {len(problems)} problems. Change --problems.")
    return {task_id: problems[task_id] for task_id in wanted}


def _get_consent(args: argparse.Namespace) -> None:
    say(NOTICE)
    if args.yes:
        return
    if sys.stdin.isatty():
        print("Run generated code? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise UsageError("Nothing was run. Add --yes to allow it, or --no-score to collect the answers only.")


def attempt_of(task_id: str, budget: int, reply: Reply) -> Attempt:
    # Some servers say "stop" whatever ended the reply.
    at_budget = reply.finish_reason == "length" or (reply.reply_tokens or 0) >= budget
    kind = "empty" if not reply.answer.strip() else "cut" if at_budget else "finished"
    return Attempt(
        task_id, budget, kind, at_budget, bool(reply.thinking.strip()), reply.reply_tokens, reply.answer
    )


def _generate(problems: list[Problem], budget: int, args: argparse.Namespace, journal: Journal) -> None:
    if not problems:
        return
    endpoint = options.endpoint_of(args)
    journal.run.use(endpoint)
    say(f"Asking for {len(problems)} completions of up to {budget:,} tokens")
    progress = Progress(len(problems))
    for problem in problems:
        question = f"{INSTRUCTION}\n```python\n{problem['prompt'].strip()}\n```"
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
        reply = endpoint.chat(messages, max_tokens=budget, temperature=args.temperature)
        attempt = attempt_of(problem["task_id"], budget, reply)
        journal.add(attempt)
        progress.step(f"{attempt.task_id}: {attempt.kind}, {fixed(attempt.reply_tokens, 0)} tokens")


def _score(problems: dict[str, Problem], scorer: Scorer, journal: Journal) -> None:
    unscored = [record for record in journal.run.records if record["base"] is None]
    say(f"Running the code of {len(unscored)} completions")
    progress = Progress(len(unscored))
    for record in unscored:
        empty = record["kind"] == "empty"
        base, plus = (False, False) if empty else scorer.score(problems[record["task_id"]], record["answer"])
        record.update(base=base, plus=plus)
        journal.changed()
        progress.step(f"{record['task_id']}: {_verdict(Attempt(**record))}")


def measure(args: argparse.Namespace, journal: Journal) -> None:
    run = journal.run
    if not args.no_score:
        _get_consent(args)  # now, and not after hours of generating
    scorer = None if args.no_score else Scorer()
    problems = _chosen_problems(args)
    done = _latest(_attempts(run))
    if unknown := done.keys() - problems.keys():
        raise UsageError(
            f"The run has {min(unknown)}, and the data does not. Give the same --data as before."
        )
    _generate(
        [p for task_id, p in problems.items() if task_id not in done], run.settings["budget"], args, journal
    )
    if args.rerun_budget:
        latest = _latest(_attempts(run)).values()
        again = [problems[a.task_id] for a in latest if a.kind != "finished" and a.budget < args.rerun_budget]
        _generate(again, args.rerun_budget, args, journal)
    if scorer:
        _score(problems, scorer, journal)


def tallies(attempts: list[Attempt]) -> list[Tally]:
    result = []
    for budget in sorted({attempt.budget for attempt in attempts}):
        standing = _latest([attempt for attempt in attempts if attempt.budget <= budget]).values()
        scored = all(a.base is not None for a in standing)
        finished = [a for a in standing if a.kind == "finished"]
        result.append(
            Tally(
                budget,
                problems=len(standing),
                empty=sum(a.kind == "empty" for a in standing),
                empty_at_budget=sum(a.kind == "empty" and a.at_budget for a in standing),
                cut=sum(a.kind == "cut" for a in standing),
                base=sum(bool(a.base) for a in standing) if scored else None,
                plus=sum(bool(a.plus) for a in standing) if scored else None,
                plus_of_finished=ratio(sum(bool(a.plus) for a in finished), len(finished))
                if scored
                else None,
            )
        )
    return result


def summarise(run: Run) -> dict[str, Any]:
    return {"by_budget": [asdict(tally) for tally in tallies(_attempts(run))]}


def _verdict(attempt: Attempt) -> str:
    return (
        "unscored"
        if attempt.base is None
        else "passes"
        if attempt.plus
        else "base only"
        if attempt.base
        else "fails"
    )


def _pass_rate(passed: int | None, problems: int) -> str:
    return MISSING if passed is None else with_interval(passed / problems, wilson_interval(passed, problems))


def _warnings(run: Run) -> list[str]:
    attempts, asked = _attempts(run), run.settings["thinking"]
    texts = []
    for last in tallies(attempts)[-1:]:
        if last.base is None:
            texts.append("The completions are not scored. Resume without --no-score.")
        if last.empty or last.cut:
            why = f" ({last.empty_at_budget} by the budget or the context)" if last.empty else ""
            texts.append(
                f"Of {last.problems} completions, {last.empty} are empty{why} and {last.cut} were cut, "
                "so the score may understate the model. "
                f"Add --resume --rerun-budget {2 * last.budget} to ask for only those again."
            )
        if asked and any(attempt.thought for attempt in attempts) != (asked == "on"):
            texts.append(
                f"Thinking was to be {asked}, but was not. Check the template and the server's flags."
            )
    return texts


def _differences(runs: list[Run]) -> Block:
    standings = [_latest(_attempts(run)) for run in runs]
    shared = [task_id for task_id in standings[0] if all(task_id in standing for standing in standings)]
    verdicts = [[task_id, *(_verdict(standing[task_id]) for standing in standings)] for task_id in shared]
    rows = [row for row in verdicts if len(set(row[1:])) > 1]
    if not rows:
        return Note(f"The runs agree on each of their {len(shared)} shared problems.")
    title = f"The runs differ on {len(rows)} of {len(shared)} shared problems"
    return Table(title, ["Problem", *(run.label for run in runs)], rows, terminal_rows=20)


def present(runs: list[Run]) -> list[Block]:
    columns = ["Run", "Budget", "Problems", "Base (95 %)", "Plus (95 %)", "Empty", "Cut", "Plus of finished"]
    table, chart = Table("pass@1", columns, []), Bars("pass@1", [], decimals=3)
    unfinished = Bars("Completions that are empty or cut", [], decimals=0)
    notes: list[Block] = []
    answers: list[Block] = []
    for run in runs:
        attempts = _attempts(run)
        for i, t in enumerate(tallies(attempts)):
            name = f"{run.label}, rerun" if i else run.label
            table.rows.append(
                [name, fixed(t.budget, 0), str(t.problems), _pass_rate(t.base, t.problems)]
                + [_pass_rate(t.plus, t.problems), str(t.empty), str(t.cut), fixed(t.plus_of_finished, 3)]
            )
            unfinished.bars += [(f"{name}: empty", t.empty), (f"{name}: cut", t.cut)]
            if t.base is not None and t.plus is not None:
                chart.bars += [(f"{name}: base", t.base / t.problems), (f"{name}: plus", t.plus / t.problems)]
        notes += [Note(f"{run.label}: {text}", warning=True) for text in _warnings(run)]
        failed = [a for a in _latest(attempts).values() if not a.plus]
        texts = [(f"{a.task_id}: {a.kind}, {_verdict(a)}", a.answer) for a in failed]
        answers.append(Excerpts(f"Answers of {run.label} that have not passed", texts))
    differences = [_differences(runs)] if len(runs) > 1 else []
    return [table, *notes, Note(PUBLISHED), *differences, chart, unfinished, *answers]
