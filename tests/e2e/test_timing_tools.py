"""The timing scripts of tools/ run through, on a tiny model. Their figures are not judged."""

import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from harness import PATIENCE, QUOLL, ROOT, environment
from random_models import PRESETS, random_model, small_vocabulary, to_gguf


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Its vocabulary has room for the scripts' random token ids."""
    model = random_model(replace(PRESETS["dense"], padding=24000), small_vocabulary())
    file = to_gguf(model, "Q8_0").write(tmp_path_factory.mktemp("timed") / "model.gguf")
    return f"{QUOLL} -m {file} -c 1024 -t 1"


def run(script, *arguments, status=0):
    command = [sys.executable, ROOT / "tools" / script, *map(str, arguments)]
    result = subprocess.run(command, env=environment(None), capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def test_compare_speed_compares_the_first_server_with_the_others(command):
    output = run("compare_speed.py", command, command, "--prompt", 16, "--tokens", 8, "--repetitions", 1)
    assert re.findall(r"best of the others, (.*): ", output) == ["prefill 16", "decode"]
    assert "peak 0.00 GB" not in output


def test_measure_depth_draws_a_line_for_each_server_in_both_charts(command, tmp_path):
    sizes = ["--depths", 0, 64, "--prompt", 16, "--tokens", 4, "--repetitions", 1]
    run("measure_depth.py", f"A & B={command}", f"C={command}", *sizes, "--chart", tmp_path / "depth.svg")
    lines = ElementTree.parse(tmp_path / "depth.svg").findall(".//{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [2] * 4


def test_a_server_that_does_not_start_is_explained_by_its_log(tmp_path):
    output = run("compare_speed.py", f"{QUOLL} -m {tmp_path}/absent.gguf", status=1)
    assert "absent.gguf" in output.splitlines()[-1] and "Traceback" not in output
