"""The HumanEval+ problems, and their scoring by the evalplus package, which runs the generated code.

HumanEval+ is by EvalPlus (Apache-2.0), on OpenAI's HumanEval (MIT).
"""

from __future__ import annotations

import gzip
import importlib
import json
import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from quoll_measure.errors import Failure, UsageError

Problem = dict[str, Any]

FIELDS = ("task_id", "prompt", "entry_point", "canonical_solution", "base_input", "plus_input", "atol")
# For each test. With evalplus's own 1 second, right solutions fail on a busy machine.
LEAST_SECONDS = 10.0
# evalplus parses every range of an answer's lines, which takes hours for one that ran on to its budget.
MOST_LINES = 300


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"evalplus.{name}")
    except ImportError as error:
        raise UsageError(
            f"HumanEval+ needs the evalplus package ({error}). "
            f"Run: {sys.executable} -m pip install evalplus==0.3.1"
        ) from None


def _download() -> list[Problem]:
    data = _module("data")
    try:
        with redirect_stdout(sys.stderr):
            return list(data.get_human_eval_plus().values())
    except OSError as error:
        raise Failure(
            f"evalplus could not get HumanEval+ ({error}). Download HumanEvalPlus.jsonl.gz from "
            "EvalPlus's humanevalplus_release repository, and name it with --data."
        ) from None


def read_problems(path: Path | None) -> list[Problem]:
    if path is None:
        return _download()
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
            problems = [json.loads(line) for line in lines if line.strip()]
        if problems and all(field in problem for problem in problems for field in FIELDS):
            return problems
    except (ValueError, TypeError, EOFError, gzip.BadGzipFile):
        pass
    raise UsageError(
        f"{path} is not HumanEval+. Give --data the file HumanEvalPlus.jsonl.gz, or leave it out."
    )


def shortened(answer: str, entry_point: str) -> str:
    """Of a very long answer, the start of the last code block that defines the function."""
    if answer.count("\n") < MOST_LINES:
        return answer
    blocks = re.findall(r"^```\w*\n(.*?)(?:^```|\Z)", answer, re.MULTILINE | re.DOTALL)
    code = next((block for block in reversed(blocks) if f"def {entry_point}(" in block), answer)
    return "\n".join(code.split("\n")[:MOST_LINES])


class Scorer:
    """The steps of `evalplus.evaluate` for one answer, so that a subset works and a run can resume."""

    def __init__(self) -> None:
        if sys.platform == "darwin":  # which refuses the limit that evalplus would set
            os.environ.setdefault("EVALPLUS_MAX_MEMORY_BYTES", "-1")
        self._sanitize = _module("sanitize").sanitize
        self._run_trusted = _module("gen.util").trusted_exec
        self._check = _module("eval").untrusted_check
        code = "def one():\n    return 1\n"
        trivial = {
            "prompt": "",
            "canonical_solution": code,
            "entry_point": "one",
            "base_input": [[]],
            "atol": 0,
        }
        if not self._passes(trivial, code, "base_input"):
            raise Failure(
                "evalplus fails a right solution here, so every score would be 0. "
                "Set EVALPLUS_MAX_MEMORY_BYTES=-1, or use --no-score and resume on another machine."
            )

    def _passes(self, problem: Problem, code: str, tests: str) -> bool:
        inputs, entry_point = problem[tests], problem["entry_point"]
        reference = problem["prompt"] + problem["canonical_solution"]
        expected, seconds = self._run_trusted(reference, inputs, entry_point, record_time=True)
        status, _ = self._check(
            "humaneval",
            code,
            inputs,
            entry_point,
            expected=expected,
            atol=problem["atol"],
            ref_time=seconds,
            fast_check=True,
            min_time_limit=LEAST_SECONDS,
        )
        return bool(status == "pass")

    def score(self, problem: Problem, answer: str) -> tuple[bool, bool]:
        """Whether it passes the base tests, and whether it passes the added ones as well."""
        text = shortened(answer, problem["entry_point"]).encode(errors="replace").decode()
        code = self._sanitize(text, entrypoint=problem["entry_point"])
        base = self._passes(problem, code, "base_input")
        return base, base and self._passes(problem, code, "plus_input")
