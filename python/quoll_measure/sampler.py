"""One prompt under the user's sampling and three controls, to find a setting that ruins prose."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from quoll_measure import options, prose
from quoll_measure.blocks import Bars, Block, Excerpts, Note, Table, fixed
from quoll_measure.client import Endpoint
from quoll_measure.results import Journal, Run
from quoll_measure.terminal import Progress

TITLE = "Sampler check"
PROMPT = "Write a long essay, in flowing prose, on how the printing press changed everyday life in Europe."
PUBLISHED = "Published for the 35B: 472 with a penalty of 1.15 over 128 tokens, and 27 to 31 without."
FEWEST_WORDS = 20  # a shorter reply shows nothing either way

Fields = dict[str, Any]

SAMPLERS = ("temperature", "top_p", "top_k", "min_p")
SETTINGS = (*SAMPLERS, "repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty")
PENALTIES_OFF: Fields = {
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "dry_multiplier": 0,
}
# The names of the MLX servers and vLLM. Requests carry both.
OTHER_NAMES = {"repeat_penalty": "repetition_penalty", "repeat_last_n": "repetition_context_size"}

YOURS, NO_PENALTY, TOP_P, GREEDY, ALL_THREE = "yours", "no penalty", "top-p 0.9", "greedy", "all three"
# Each changes one thing in the user's settings.
CONTROLS: dict[str, Fields] = {NO_PENALTY: PENALTIES_OFF, TOP_P: {"top_p": 0.9}, GREEDY: {"temperature": 0}}


@dataclass
class Sample:
    condition: str
    seed: int
    words: int
    longest_run: int
    text: str


@dataclass
class Evidence:
    samples: list[Sample]
    sampling: Fields  # the user's settings over the server's defaults, as far as they are known
    limit: int

    def of(self, condition: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.condition == condition]

    def runs_on(self, condition: str) -> bool:
        return any(sample.longest_run > self.limit for sample in self.of(condition))

    def is_sound(self, condition: str) -> bool:
        return not self.runs_on(condition) and any(s.words >= FEWEST_WORDS for s in self.of(condition))

    def penalties(self) -> list[str]:
        return [name for name, off in PENALTIES_OFF.items() if self.sampling.get(name, off) not in (off, 0)]

    def describe(self, name: str) -> str:
        value, window = self.sampling.get(name), self.sampling.get("repeat_last_n")
        if not isinstance(value, (int, float)):
            return name
        windowed = name == "repeat_penalty" and isinstance(window, int) and window > 0
        return f"{name} {value:.4g}" + (f" over {window} tokens" if windowed else "")


def _evidence(run: Run) -> Evidence:
    sampling = run.servers.get("server", {}).get("defaults", {}) | run.settings["sampling"]
    return Evidence([Sample(**record) for record in run.records], sampling, run.settings["limit"])


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_prompt_flags(parser, "default: a request for an essay", required=False)
    add(
        "--samples",
        type=options.count,
        default=3,
        metavar="N",
        help="for each setting (default: %(default)s)",
    )
    add("--budget", type=options.tokens, default="2K", metavar="TOKENS", help="default: %(default)s")
    add(
        "--limit",
        type=options.count,
        default=100,
        metavar="WORDS",
        help="the longest run that counts as a sentence (default: %(default)s)",
    )
    add = parser.add_argument_group("your settings, where they are not the server's defaults").add_argument
    for name in SETTINGS:
        add(
            f"--{name.replace('_', '-')}",
            type=int if name in ("top_k", "repeat_last_n") else options.number,
            metavar="X",
        )
    options.add_server_flags(parser)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    usual_names = {other: name for name, other in OTHER_NAMES.items()}
    extra = {usual_names.get(name, name): value for name, value in args.extra_body.items()}
    sampling = {name: value for name, value in extra.items() if name in (*SETTINGS, *PENALTIES_OFF)}
    sampling |= {name: vars(args)[name] for name in SETTINGS if vars(args)[name] is not None}
    prompt = options.prompt_text(args) or PROMPT
    return {
        "prompt": prompt,
        "sampling": sampling,
        "samples": args.samples,
        "budget": args.budget,
        "limit": args.limit,
    }


def follow_ups(evidence: Evidence) -> dict[str, Fields]:
    """More conditions, where the three controls leave the cause open."""
    if not evidence.runs_on(YOURS):
        return {}
    if evidence.is_sound(NO_PENALTY):
        suspects = evidence.penalties() or list(PENALTIES_OFF)
        return {f"no {name}": {name: PENALTIES_OFF[name]} for name in suspects} if len(suspects) > 1 else {}
    if not evidence.is_sound(TOP_P) and not evidence.is_sound(GREEDY):
        return {ALL_THREE: {name: value for fields in CONTROLS.values() for name, value in fields.items()}}
    return {}


def _sample(conditions: dict[str, Fields], endpoint: Endpoint, journal: Journal) -> None:
    chosen = journal.run.settings
    done = {(sample.condition, sample.seed) for sample in _evidence(journal.run).samples}
    missing = [
        (condition, seed)
        for condition, change in conditions.items()
        for seed in range(1, 2 if change.get("temperature") == 0 else chosen["samples"] + 1)
        if (condition, seed) not in done
    ]
    progress = Progress(len(done) + len(missing), len(done))
    for condition, seed in missing:
        fields = chosen["sampling"] | conditions[condition]
        fields |= {other: fields[name] for name, other in OTHER_NAMES.items() if name in fields}
        messages = [{"role": "user", "content": chosen["prompt"]}]
        reply = endpoint.chat(messages, max_tokens=chosen["budget"], seed=seed, **fields)
        text = f"{reply.thinking}\n\n{reply.answer}".strip()
        sample = Sample(condition, seed, len(prose.words(text)), prose.longest_run(text), text)
        journal.add(sample)
        progress.step(f"{condition}: {sample.words} words, longest run {sample.longest_run}")


def measure(args: argparse.Namespace, journal: Journal) -> None:
    run, endpoint = journal.run, options.endpoint_of(args)
    run.use(endpoint)
    defaults = {k: v for k, v in endpoint.default_sampling().items() if k in (*SETTINGS, *PENALTIES_OFF)}
    run.servers["server"].setdefault("defaults", defaults)
    _sample({YOURS: {}} | CONTROLS, endpoint, journal)
    _sample(follow_ups(_evidence(run)), endpoint, journal)


def verdict(evidence: Evidence) -> tuple[list[str], str]:
    """The settings at fault, and a sentence."""
    if evidence.is_sound(YOURS):
        return [], f"No setting is at fault: under yours, no run is longer than {evidence.limit} words."
    if not evidence.runs_on(YOURS):
        return (
            [],
            "The replies are too short to judge. Raise --budget, or give a --prompt that asks for more.",
        )
    if evidence.is_sound(NO_PENALTY):
        alone = [name for name in PENALTIES_OFF if evidence.is_sound(f"no {name}")]
        names = alone or evidence.penalties() or list(PENALTIES_OFF)
        remedy = (" or " if alone else " and ").join(f"{name} to {PENALTIES_OFF[name]}" for name in names)
        return names, f"At fault: {' with '.join(map(evidence.describe, names))}. Set {remedy}."
    if evidence.is_sound(TOP_P):
        return [
            "top_p"
        ], f"At fault: {evidence.describe('top_p')}, which lets in unlikely words. Set it to 0.9."
    if evidence.is_sound(GREEDY):
        return ["temperature"], f"At fault: {evidence.describe('temperature')}. Lower it."
    if evidence.is_sound(ALL_THREE):
        names = [*evidence.penalties(), "temperature"]
        return (
            names,
            "At fault: the penalties and the temperature, each enough alone. Turn those off, and lower that.",
        )
    return (
        [],
        "No control cures it, so the cause is elsewhere: check the model's files and its chat template.",
    )


def summarise(run: Run) -> dict[str, Any]:
    if not run.complete:
        return {}
    at_fault, sentence = verdict(_evidence(run))
    return {"at_fault": at_fault, "verdict": sentence}


def present(runs: list[Run]) -> list[Block]:
    blocks: list[Block] = []
    texts: list[Block] = []
    chart = Bars("The longest run of words without a sentence end", [], decimals=0)
    for run in runs:
        evidence = _evidence(run)
        table = Table(run.label, ["Settings", "Replies", "Mean words", "Longest run", "Runs on in"], [])
        for condition in dict.fromkeys(sample.condition for sample in evidence.samples):
            samples = evidence.of(condition)
            longest = max(sample.longest_run for sample in samples)
            broken = sum(sample.longest_run > evidence.limit for sample in samples)
            mean_words = fixed(fmean(sample.words for sample in samples), 0)
            table.rows.append([condition, str(len(samples)), mean_words, str(longest), str(broken)])
            chart.bars.append((f"{run.label}: {condition}" if len(runs) > 1 else condition, longest))
        known = [name for name in SAMPLERS if name in evidence.sampling]
        yours = ", ".join(map(evidence.describe, known + evidence.penalties())) or "the server's defaults"
        blocks += [table, Note(f"Yours: {yours}.")]
        if run.complete:
            blocks.append(Note(verdict(evidence)[1], warning=not evidence.is_sound(YOURS)))
        replies = [
            (f"{s.condition}, seed {s.seed}: longest run {s.longest_run}", s.text) for s in evidence.samples
        ]
        texts.append(Excerpts(f"Replies of {run.label}", replies))
    return [*blocks, Note(PUBLISHED), chart, *texts]
