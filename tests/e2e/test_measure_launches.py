"""quoll-measure ladder and sweep, which start servers themselves."""

import shlex
import time

import psutil
import pytest

from harness import PATIENCE, QUOLL
from measuring import MOCK_COMMAND, SMALL_TURNS, finish, measure, result, start
from mock_chat import MockChat
from quoll_measure import ladder, sweep
from quoll_measure.launch_line import LaunchLine


def climb(holds, start=4096, limit=262144, refine=2):
    rungs = []
    while context := ladder.next_context(rungs, start, limit, refine):
        rungs.append(ladder.Rung(context, None if context <= holds else "No."))
    return [rung.context // 1024 for rung in rungs]


def test_the_ladder_doubles_and_then_halves_the_gap():
    assert climb(holds=45_000) == [4, 8, 16, 32, 64, 48, 40]
    assert climb(holds=45_000, refine=0) == [4, 8, 16, 32, 64]
    assert climb(holds=10**9, limit=20 * 1024) == [4, 8, 16, 20]
    assert climb(holds=0) == [4]


def test_a_gain_within_the_noise_does_not_win_the_sweep():
    def winner(*speeds):
        return sweep.best([sweep.Trial("f16", i, "", decode=speed) for i, speed in enumerate(speeds)]).draft

    assert winner(10, 10.2, None) == 0
    assert winner(10, 11.9, 12, None) == 1


@pytest.mark.parametrize(
    ("line", "settings", "changed"),
    [
        ("quoll -m 'a b'", {"context": 8}, "quoll -m 'a b' --ctx-size 8"),
        ("quoll -c 4 -t 2", {"context": 8}, "quoll -c 8 -t 2"),
        ("mlx --context-length=4", {"context": 8}, "mlx --context-length=8"),
        ("taskset -c 0,1 quoll", {"context": 8}, "taskset -c 0,1 quoll --ctx-size 8"),
        ("sh -c 'x --len {context}'", {"context": 8}, "sh -c 'x --len 8'"),
        ("quoll -ctk f16", {"kv": "q8_0"}, "quoll -ctk q8_0 --cache-type-v q8_0"),
        ("env HF_TOKEN=a quoll --api-key b", {}, "env HF_TOKEN=HIDDEN quoll --api-key HIDDEN"),
    ],
)
def test_a_setting_goes_where_the_command_has_it(line, settings, changed):
    assert str(LaunchLine(tuple(shlex.split(line))).set(**settings)) == changed


def test_the_ladder_fills_each_context_of_quoll_and_ends_with_the_command(tmp_path, puppet_file):
    output = measure(
        tmp_path, "ladder", "--start", "1K", "--limit", "2K", "--", QUOLL, "-m", puppet_file, "-c", 99
    )
    run = result(tmp_path, "ladder")
    assert [rung["context"] for rung in run["records"]] == [1024, 2048]
    assert all(0.8 < rung["prompt_tokens"] / rung["context"] < 1 for rung in run["records"])
    assert shlex.split(run["summary"]["command"]) == [str(QUOLL), "-m", str(puppet_file), "-c", "2048"]
    assert run["summary"]["command"] in output


def test_a_context_that_loads_but_dies_when_filled_is_not_served(tmp_path):
    command = [*MOCK_COMMAND, "--holds", 5000, "--starts", "starts"]
    measure(tmp_path, "ladder", "--limit", "4K", "--", *command)
    output = measure(tmp_path, "ladder", "--resume", "--", *command)
    run = result(tmp_path, "ladder")
    served = [(rung["context"], rung["failure"] is None) for rung in run["records"]]
    assert served == [(4096, True), (8192, False), (6144, False), (5120, True)]
    assert run["summary"]["context"] == 5120 and "It was killed" in output
    processes = (tmp_path / "starts").read_text().split()
    assert len(processes) == 4 and not any(psutil.pid_exists(int(pid)) for pid in processes)


def test_a_command_that_serves_nothing_is_an_error_with_its_log(tmp_path):
    assert "absent.gguf" in measure(tmp_path, "ladder", "--", QUOLL, "-m", "absent.gguf", status=1)
    assert "Cannot run ./absent" in measure(tmp_path, "ladder", "./absent -m x", status=2)
    assert "does not fill {kv}" in measure(tmp_path, "ladder", "./absent {kv}", status=2)
    with MockChat() as other:
        assert "already at" in measure(tmp_path, "ladder", "--url", other.url, "--", *MOCK_COMMAND, status=2)
    assert list(tmp_path.iterdir()) == []


def test_stopping_the_ladder_stops_its_server(tmp_path):
    starts = tmp_path / "starts"
    process = start(tmp_path, "ladder", "--", *MOCK_COMMAND, "--stalls", "--starts", starts)
    deadline = time.monotonic() + PATIENCE
    while not (starts.exists() and starts.read_text()) and time.monotonic() < deadline:
        time.sleep(0.02)
    process.terminate()
    assert "Interrupted" in finish(process, status=130)
    assert not psutil.pid_exists(int(starts.read_text()))


def test_the_sweep_tries_each_pair_on_quoll(tmp_path, puppet_file):
    flags = ["--depth", "1K", "--drafts", "0,2", *SMALL_TURNS]
    output = measure(tmp_path, "sweep", *flags, "--", QUOLL, "-m", puppet_file, "-c", 1024)
    run = result(tmp_path, "sweep")
    trials = {(trial["kv"], trial["draft"]): trial for trial in run["records"]}
    assert list(trials) == [("f16", 0), ("f16", 2), ("q8_0", 0), ("q8_0", 2)]
    assert all(trial["decode"] > 0 and trial["resident"] > 0 for trial in trials.values())
    assert trials["q8_0", 2]["command"].endswith(
        "--cache-type-k q8_0 --cache-type-v q8_0 --spec-draft-n-max 2"
    )
    assert run["summary"]["command"] in output


def test_the_sweep_goes_on_past_a_failure_and_resumes_with_only_new_pairs(tmp_path):
    flags = ["--depth", "1K", "--drafts", "2", *SMALL_TURNS]
    command = ["--", *MOCK_COMMAND, "--starts", "starts"]
    output = measure(tmp_path, "sweep", *flags, "--kv", "q2,f16", *command)
    assert "Unsupported cache type: q2" in output and "reported no drafts" in output
    assert result(tmp_path, "sweep")["summary"]["kv"] == "f16"
    measure(tmp_path, "sweep", *flags, "--resume", *command)
    assert [trial["kv"] for trial in result(tmp_path, "sweep")["records"]] == ["q2", "f16", "q8_0"]
    assert len((tmp_path / "starts").read_text().split()) == 3
