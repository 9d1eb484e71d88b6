"""`quoll perplexity`, beside the same figures worked out from the server's log-probabilities."""

import re
from dataclasses import replace

import numpy as np
import pytest

from comparison.verdict import SAMPLE_TEXT
from harness import Server
from model_checks import FLAGS, preset
from random_models import PRESETS, random_model, to_gguf

CHUNK, CHUNKS = 24, 2
SHORT = ("-f", SAMPLE_TEXT, "-c", CHUNK, "--chunks", CHUNKS, "-t", 1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("perplexity")
    return {kind: to_gguf(preset("dense"), kind).write(folder / f"{kind}.gguf") for kind in ("F32", "Q4_0")}


def figure(output, name):
    return float(re.search(rf"^{name} +([-+.\de]+)", output, re.MULTILINE)[1])


def served_logprobs(model):
    """Every token's at each scored position, and the text's own tokens there."""
    rows, targets = [], []
    with Server("-m", model, *FLAGS) as server:
        tokens = server.post("/tokenize", content=SAMPLE_TEXT.read_text())["tokens"]
        for start in range(0, CHUNKS * CHUNK, CHUNK):
            for end in range(start + CHUNK // 2 + 1, start + CHUNK):
                reply = server.post("/completion", prompt=tokens[start:end], n_predict=1, n_probs=1000)
                top = reply["completion_probabilities"][0]["top_logprobs"]
                rows.append([entry["logprob"] for entry in sorted(top, key=lambda entry: entry["id"])])
                targets.append(tokens[end])
    return np.array(rows), targets


def test_the_figures_follow_from_the_served_log_probabilities(cli, files):
    (own, targets), (reference, _) = served_logprobs(files["Q4_0"]), served_logprobs(files["F32"])
    expected = [np.exp(-rows[range(len(targets)), targets].mean()) for rows in (own, reference)]
    output = cli.output("perplexity", "-m", files["Q4_0"], *SHORT, "--against", "-m", files["F32"])
    assert figure(output, "text") == len(targets)
    assert [figure(output, "perplexity"), figure(output, "reference")] == pytest.approx(expected, rel=1e-4)
    assert figure(output, "change") == pytest.approx(100 * (expected[0] / expected[1] - 1), abs=0.01)
    kl = (np.exp(reference) * (reference - own)).sum(axis=1).mean()
    assert figure(output, "KL") == pytest.approx(kl, rel=1e-3)
    same = 100 * (own.argmax(axis=1) == reference.argmax(axis=1)).mean()
    assert figure(output, "top token") == pytest.approx(same, abs=0.01) and same < 100
    assert figure(cli.output("perplexity", "-m", files["Q4_0"], *SHORT), "perplexity") == figure(
        output, "perplexity"
    )


def test_the_reference_has_the_same_model_and_default_settings_unless_told(cli, files):
    def divergence(*flags):
        return figure(cli.output("perplexity", "-m", files["F32"], *SHORT, *flags), "KL")

    assert divergence("-ub", 5, "--against") < 1e-7
    assert divergence("-ctk", "bf16", "-ctv", "bf16", "--against") > 1e-6
    assert divergence("--rope-freq-base", 100, "--against", "--rope-freq-base", 100) < 1e-7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "with -f FILE"),
        (("-f", SAMPLE_TEXT, "-c", 4096), "Use a longer text or a smaller -c"),
        (("-f", SAMPLE_TEXT, "-c", 10**6), "the model's context"),
        (("-f", SAMPLE_TEXT, "--against", "-c", 8), "Put it before --against"),
        (("-f", SAMPLE_TEXT, "--against", "--against"), "Put it before --against"),
    ],
)
def test_wrong_flags_are_refused(cli, files, flags, message):
    assert message in cli.error("perplexity", "-m", files["F32"], *flags, status=2)


def test_models_with_different_vocabularies_are_not_compared(cli, files, tmp_path):
    other = to_gguf(random_model(replace(PRESETS["dense"], padding=16))).write(tmp_path / "other.gguf")
    flags = ["-m", files["F32"], *SHORT, "--against", "-m", other]
    assert "different vocabularies" in cli.error("perplexity", *flags, status=2)
