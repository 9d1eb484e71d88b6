"""`quoll bench`. The figures must agree with each other; how large they are is no test's business."""

import re

import pytest

from random_models import PRESETS, random_model, to_gguf


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return to_gguf(random_model(PRESETS["moe"]), "Q8_0").write(tmp_path_factory.mktemp("bench") / "m.gguf")


def figures(output, name):
    line = re.search(rf"^{name} .*", output, re.MULTILINE)[0]
    return [float(number) for number in re.findall(r"(?<![a-z])\d+\.?\d*", line)]


def test_both_phases_are_reported_as_shares_of_the_measured_limits(cli, model):
    output = cli.output("bench", "-m", model, "-p", 40, "-n", 6, "-r", 3, "-ub", 16, "-t", 1)
    bandwidth, int8_rate = figures(output, "limits")
    for phase, expected_tokens, limit in [("prefill", 40, int8_rate), ("decode", 6, bandwidth)]:
        tokens, median, slowest, fastest, work, share = figures(output, phase)
        assert tokens == expected_tokens
        assert 0 < slowest <= median <= fastest
        assert share == pytest.approx(100 * work / limit, rel=0.02, abs=0.06 + 0.5 / limit)
    assert "1 thread" in output


def test_a_phase_of_no_tokens_is_left_out(cli, model):
    output = cli.output("bench", "-m", model, "-p", 0, "-n", 2, "-r", 1)
    assert "\ndecode" in output and "\nprefill" not in output


def test_sparse_attention_reads_less_than_dense_as_the_context_grows(cli, model, tmp_path):
    sparse = to_gguf(random_model(PRESETS["qwen4"]), "Q8_0").write(tmp_path / "m.gguf")
    work = ["-p", 0, "-n", 4, "-r", 1, "-d", "100,1100", "-t", 1]
    output = cli.output("bench", "-m", sparse, *work, "--against", "-m", model)
    lines = re.findall(r"^decode .*?: ([\d.]+) tok/s.* ([\d.]+) GB/s", output, re.MULTILINE)
    rates = [float(rate) for rate, _ in lines]
    near, near_dense, far, far_dense = (float(read) * 1e9 / float(rate) for rate, read in lines)
    rounding = 0.011e9 / min(rates)
    # Two layers of f16, each with two heads of 64 for keys and for values, or a key of 32 for four tokens.
    assert far_dense - near_dense == pytest.approx(1000 * 2 * 2 * 128 * 2, abs=rounding + 5000)
    assert far - near == pytest.approx(250 * 2 * 32 * 2, abs=rounding + 5000)
    ratio = float(re.search(r"^ratio +decode is ([\d.]+)", output, re.MULTILINE)[1])
    assert ratio == pytest.approx(rates[0] / rates[1], rel=0.01, abs=0.01)


@pytest.mark.parametrize("prompt", [0, 10**9])
def test_a_run_that_is_empty_or_beyond_the_context_is_refused(cli, model, prompt):
    assert "the model's context" in cli.error("bench", "-m", model, "-p", prompt, "-n", 0, status=2)
