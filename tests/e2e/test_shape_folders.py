"""The MLX folders and GGUF files that tools/make_shape_*.py write for speed measurements."""

import shutil
import subprocess
import sys
from dataclasses import replace
from math import prod

import pytest

from harness import ROOT, Server
from make_shape_folder import filled_vocabulary, write
from make_shape_model import tensors
from plans import plan, size_after
from random_models.model import draws
from random_models.shapes import ROWS, SHAPES


@pytest.mark.parametrize(
    ("shape", "published"), [("35B-A3B", 34_660_610_688), ("27B", 26_895_998_464), ("0.8B", 752_393_024)]
)
def test_a_shape_has_the_published_number_of_parameters(shape, published):
    assert sum(prod(draw.shape) for draw in draws(SHAPES[shape], ROWS)) == published
    assert sum(prod(tensor.shape) for tensor in tensors(SHAPES[shape], "Q8_0", ROWS)) == published


def test_qwen4s_shape_has_the_parameters_and_the_hash_that_follow_from_its_published_size():
    spec = SHAPES["Qwen4-35B-A3B"]
    for model, count in [(spec, 55_518_016_640), (replace(spec, mtp=True), 55_518_016_640 + 858_624_768)]:
        assert sum(prod(draw.shape) for draw in draws(model, ROWS)) == count
        assert sum(prod(tensor.shape) for tensor in tensors(model, "Q8_0", ROWS)) == count
    assert spec.ngrams.hash(1, ROWS).multipliers.tolist() == [23703573157769, 20109073645365, 8052911324071]


def test_the_plan_for_a_file_of_qwen4s_shape_leaves_out_its_table(tmp_path):
    file, tool = tmp_path / "m.gguf", ROOT / "tools/make_shape_model.py"
    subprocess.run([sys.executable, tool, file, "--hollow", "--mtp", "--shape", "Qwen4-35B-A3B"], check=True)
    weights = size_after("weights", plan("-m", file, "--memory-limit", "64G"))
    assert 11.5e9 < file.stat().st_size - weights < 12.5e9  # the table has 11.52e9 bytes


@pytest.mark.parametrize(
    ("mix", "published"), [("UD-Q4_K_XL", 22_360_456_160), ("UD-IQ3_XXS", 13_211_155_424)]
)
def test_a_mix_has_the_published_files_size(mix, published):
    header = 10_990_048
    assert header + sum(tensor.size for tensor in tensors(SHAPES["35B-A3B"], mix, ROWS)) == published


@pytest.mark.full
@pytest.mark.parametrize(("shape", "bits"), [("35B-A3B", 4), ("35B-A3B", 8), ("27B", 4)])
def test_a_folder_of_four_layers_is_served(shape, bits, tmp_path):
    spec = replace(SHAPES[shape], layers=4, experts=min(SHAPES[shape].experts, 16))
    try:
        write(tmp_path / "model", spec, bits, filled_vocabulary())
        with Server("-m", tmp_path / "model", "-c", 256) as server:
            reply = server.post("/completion", prompt="Hello", n_predict=4, seed=1, return_tokens=True)
    finally:
        shutil.rmtree(tmp_path / "model")
    assert len(set(reply["tokens"])) == 4
