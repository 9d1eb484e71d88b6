"""quoll-measure humaneval, on a few problems of our own in the data set's form."""

import importlib.util
import json
import re
import subprocess
import sys
from dataclasses import asdict

import pytest

from harness import ROOT, SHARED
from measuring import measure, result
from mock_chat import Answer, MockChat
from quoll_measure.evalplus_bridge import read_problems, shortened
from quoll_measure.humaneval import Attempt, tallies

# What scoring imports. evalplus's other dependencies are for generating, and take gigabytes.
SCORING = "appdirs datasets tempdir termcolor tqdm tree-sitter tree-sitter-python wget"


def solution(number, body):
    return f"Here it is:\n```python\ndef size{number}(x):\n    return {body}\n```\nThat is all."


def answer(request):
    """Problem 0 is right, 1 passes only the base tests, 2 is wrong, and 3 and 4 need a larger budget."""
    number = int(re.search(r"def size(\d)", request["messages"][-1]["content"])[1])
    if number == 3 and request["max_tokens"] < 1000:
        return Answer("", thinking="Let me think.", finish_reason="length")
    if number == 4 and request["max_tokens"] < 1000:
        return Answer("```python\ndef si", finish_reason="length")
    return solution(number, {1: "x", 2: "0"}.get(number, "abs(x)"))


@pytest.fixture
def humaneval(tmp_path):
    common = {
        "canonical_solution": "    return abs(x)\n",
        "base_input": [[1]],
        "plus_input": [[-1]],
        "atol": 0,
    }
    problems = [
        common | {"task_id": f"HumanEval/{i}", "entry_point": f"size{i}", "prompt": f"def size{i}(x):\n"}
        for i in range(5)
    ]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, problems)))

    def run(url, *flags, **options):
        return measure(
            tmp_path, "humaneval", "--url", url, "--data", "data.jsonl", "--budget", 500, *flags, **options
        )

    return run


@pytest.fixture(scope="module")
def evalplus():
    """The variables under which evalplus can be imported."""
    if importlib.util.find_spec("evalplus"):
        return {}
    folder = ROOT / "build/evalplus"
    if not (folder / "evalplus").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
        subprocess.run([*pip, *SCORING.split()], check=True)
        subprocess.run([*pip, "--no-deps", "evalplus==0.3.1"], check=True)
    return {"PYTHONPATH": str(folder)}


def test_a_rerun_replaces_only_its_own_problems_in_the_tally():
    def attempt(task, budget, kind, base, plus):
        return Attempt(task, budget, kind, kind != "finished", True, 1, "", base, plus)

    first, second = tallies(
        [
            attempt("a", 100, "finished", True, True),
            attempt("b", 100, "finished", True, False),
            attempt("c", 100, "empty", False, False),
            attempt("d", 100, "cut", False, False),
            attempt("c", 400, "finished", True, True),
            attempt("d", 400, "cut", True, True),
        ]
    )
    assert list(asdict(first).values()) == [100, 4, 1, 1, 1, 2, 1, 1 / 2]
    assert list(asdict(second).values()) == [400, 4, 0, 0, 1, 4, 3, 2 / 3]


def test_a_runaway_answer_is_cut_to_its_last_definition():
    rambling = solution(0, "1") + "\nWait.\n" * 400 + solution(0, "2") + "\n```python\nprint(size0(1))\n```"
    assert shortened(rambling, "size0") == "def size0(x):\n    return 2\n"
    assert shortened(solution(0, "1"), "size0") == solution(0, "1")


def test_nothing_happens_without_consent_to_run_generated_code(humaneval, tmp_path):
    with MockChat(answer) as server:
        output = humaneval(server.url, status=2)
    assert "RUNS THE CODE THAT THE MODEL WRITES" in output and "Add --yes" in output
    assert server.requests == [] and not (tmp_path / "humaneval.json").exists()


def test_empty_and_cut_completions_are_counted_apart_and_rerun_alone(humaneval, tmp_path):
    with MockChat(answer) as server:
        assert "--rerun-budget 1000" in humaneval(server.url, "--no-score")
        server.requests.clear()
        humaneval(server.url, "--no-score", "--resume", "--rerun-budget", 1000)
    assert [request["max_tokens"] for request in server.requests] == [1000, 1000]
    stages = result(tmp_path, "humaneval")["summary"]["by_budget"]
    assert [(s["problems"], s["empty"], s["cut"], s["base"]) for s in stages] == [
        (5, 1, 1, None),
        (5, 0, 0, None),
    ]


@pytest.mark.parametrize(("thinking", "kind"), [("on", "empty"), ("off", "cut")])
def test_quoll_thinks_as_asked_and_a_small_budget_shows(
    humaneval, tmp_path, serve, make_puppet, thinking, kind
):
    words = " ".join(f"word{i}" for i in range(40))
    server = serve("-m", make_puppet({"": f"{words}\n</think>\n\n{words.upper()}"}), "-c", 1024)
    output = humaneval(server.url, "--no-score", "--problems", "1-2", "--budget", 4, "--thinking", thinking)
    records = result(tmp_path, "humaneval")["records"]
    assert [(r["task_id"], r["kind"]) for r in records] == [("HumanEval/1", kind), ("HumanEval/2", kind)]
    assert "Thinking was to be" not in output


def test_a_server_that_ignores_the_thinking_switch_is_pointed_out(humaneval):
    with MockChat(answer) as server:
        assert "Thinking was to be on" in humaneval(
            server.url, "--no-score", "--problems", 0, "--thinking", "on"
        )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--problems", "9-2"], "such as 0-19,42"),
        (["--problems", "7"], "no HumanEval/7"),
        (["--rerun-budget", 100], "must be larger"),
        (["--data", __file__], "is not HumanEval+"),
    ],
)
def test_bad_input_names_its_remedy(humaneval, flags, words):
    with MockChat(answer) as server:
        assert words in humaneval(server.url, "--no-score", *flags, status=2)


@pytest.mark.full
def test_evalplus_scores_saved_answers_without_the_server(humaneval, tmp_path, evalplus):
    with MockChat(answer) as server:
        humaneval(server.url, "--no-score", "--rerun-budget", 1000)
    output = humaneval(server.url, "--resume", "--yes", env=evalplus)
    stages = result(tmp_path, "humaneval")["summary"]["by_budget"]
    assert [(stage["base"], stage["plus"]) for stage in stages] == [(2, 1), (4, 3)]
    assert "RUNS THE CODE" in output and "0.800 (0.376 to 0.964)" in output


@pytest.mark.full
def test_the_data_sets_own_solutions_pass(tmp_path, evalplus):
    data = SHARED / "data/HumanEvalPlus.jsonl.gz"
    if not data.exists():
        pytest.skip(f"{data} is absent")
    problems = read_problems(data)

    def canonical(request):
        problem = next(p for p in problems if p["prompt"].strip() in request["messages"][-1]["content"])
        return f"```python\n{problem['prompt']}{problem['canonical_solution']}\n```"

    with MockChat(canonical) as server:
        measure(
            tmp_path,
            "humaneval",
            "--url",
            server.url,
            "--data",
            data,
            "--problems",
            "0-4",
            "--yes",
            env=evalplus,
        )
    assert [record["plus"] for record in result(tmp_path, "humaneval")["records"]] == [True] * 5
