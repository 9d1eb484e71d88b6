"""A GPU that goes wrong gives no wrong text. tests/unit/ggml/faults.cc makes ggml's CPU device go wrong."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from caching import complete, tokens
from harness import QUOLL, environment, run_quoll
from random_models import PRESETS, random_model, small_vocabulary, to_gguf

FAULTS = QUOLL.parent / "tests/unit/ggml/ggml_faults.so"
ON_GGML = ["--device", "ggml-cpu", "-t", 1, "-ub", 300]

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not FAULTS.exists(), reason="needs Linux, and a build with ggml and its tests"
)


@pytest.fixture
def faulty(tmp_path):
    """faulty(name) is the environment for that fault. All share a cache folder."""
    return lambda fault: {
        "LD_PRELOAD": str(FAULTS),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "GGML_FAULT": fault,
        "GGML_FAULT_FILE": str(tmp_path / "fail now"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Quantised, and with routers that rounding can sway."""
    spec = replace(PRESETS["wide"], layers=4, experts=16, experts_used=4, mtp=True)
    file = to_gguf(
        random_model(spec, small_vocabulary(template=None)), "Q8_0", types={"*_exps.weight": "Q4_K"}
    )
    return file.write(tmp_path_factory.mktemp("faults") / "model.gguf")


def notes_of(server):
    return " ".join(server.get("/status")["memory"]["gpu_notes"])


@pytest.mark.parametrize(
    ("fault", "first_wrong", "site"),
    [
        ("stale state", "decode", "DeltaNet of layer 0"),
        ("stale commit", "drafts", "of"),
        ("wrong layer", "prompt", "of layer"),
        ("dropped expert", "prompt", "the feed-forward network of layer 0"),
    ],
)
def test_check_gpu_says_where_a_fault_first_shows(model, faulty, fault, first_wrong, site):
    result = run_quoll("check-gpu", "-m", model, *ON_GGML, env=faulty(fault))
    wrong = [line for line in result.stdout.splitlines() if "WRONG" in line]
    assert result.returncode == 1 and wrong[0].startswith(first_wrong) and site in wrong[0]


@pytest.mark.parametrize("kv", ["f16", "bf16", "q8_0", "q4_0"])
def test_rounding_is_no_fault(model, faulty, kv):
    result = run_quoll("check-gpu", "-m", model, *ON_GGML, "-ctk", kv, "-ctv", kv, env=faulty("none"))
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("fault", ["stale state", "wrong layer", "dropped expert"])
def test_a_faulty_gpu_gives_way_to_the_cpu(serve, model, faulty, fault):
    server = serve("-m", model, "-c", 1024, *ON_GGML, env=faulty(fault))
    said = "Going on with the CPU alone. ggml-cpu differs from the CPU by more than rounding"
    assert said in server.log and said in notes_of(server)
    assert complete(server, tokens(20, 1)) == complete(serve("-m", model, "-c", 1024), tokens(20, 1))


def test_a_gpu_whose_drafts_are_wrong_serves_without_any(serve, model, faulty):
    """The prompt cache rolls back too, to keep the state before a prompt's last tokens."""
    flags = ["-m", model, "-c", 1024, *ON_GGML]
    server = serve(*flags, env=faulty("stale commit"))
    assert "Going on without speculation" in notes_of(server) and "Speculating" not in server.log
    assert server.get("/status")["memory"]["gpu"]["placement"] == "the whole model"
    sound = serve(*flags, "--spec-type", "none", "--gpu-check", "off")
    chat = {
        "messages": [{"role": "user", "content": "Hello, hello, hello"}],
        "max_tokens": 1,
        "temperature": 0,
    }
    replies = [
        one.post("/v1/chat/completions", **chat, logprobs=True)["choices"][0]["logprobs"]["content"][0]
        for one in (sound, server, server)
    ]
    assert [reply["logprob"] for reply in replies] == pytest.approx([replies[0]["logprob"]] * 3, abs=0.1)


def test_the_result_is_remembered_until_the_layout_or_the_software_changes(serve, model, faulty, tmp_path):
    def log(fault, *flags):
        return serve("-m", model, "-c", 1024, *ON_GGML, *flags, env=faulty(fault)).log

    assert "ggml-cpu agrees with the CPU" in log("none")
    assert "Checking" not in log("none", "-c", 2048)
    assert "Checking" in log("none", "-ctk", "q8_0", "-ctv", "q8_0")
    assert "Checking" in log("wrong layer", "--cpu-moe")
    again = log("none", "--cpu-moe")
    assert "Checking" not in again and "CPU alone" in again and "To check again, delete" in again

    for name in ("quoll", "quoll-ggml.so"):
        shutil.copy(QUOLL.parent / name, tmp_path)
    bench = [tmp_path / "quoll", "bench", "-m", model, "-p", "8", "-n", "0", "-r", "1", *map(str, ON_GGML)]
    for touched, checks in [(False, True), (False, False), (True, True)]:
        if touched:
            os.utime(tmp_path / "quoll-ggml.so", (0, 0))
        result = subprocess.run(
            bench, env=environment(faulty("none")), capture_output=True, text=True, check=True
        )
        assert ("Checking" in result.stderr) == checks


def test_a_pass_whose_failure_is_only_logged_fails_and_leaves_nothing_behind(serve, model, faulty, tmp_path):
    server = serve("-m", model, "-c", 1024, *ON_GGML, env=faulty("failed pass"))
    (tmp_path / "fail now").touch()
    reply = server.send("POST", "/completion", {"prompt": tokens(40, 1), "n_predict": 1})
    assert (
        reply.status == 500 and "The GPU failed: command buffer 0 failed" in reply.json()["error"]["message"]
    )
    assert complete(server, tokens(40, 1))[0] == 0


def test_an_upgraded_ggml_is_named_with_the_remedy(serve, model, faulty):
    server = serve("-m", model, "-c", 512, "--device", "auto", env=faulty("upgraded"))
    assert "and finds 99.0.0. Run ./run to build again." in notes_of(server) and "warning" in server.log


def test_a_missing_module_is_named_with_the_remedy(model, tmp_path):
    result = subprocess.run(
        [shutil.copy(QUOLL, tmp_path), "plan", "-m", model], capture_output=True, text=True, check=True
    )
    assert (
        "warning: Going on with the CPU alone. Cannot load ggml" in result.stderr and "./run" in result.stderr
    )
