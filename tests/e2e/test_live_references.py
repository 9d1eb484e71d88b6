"""Quoll beside transformers, llama.cpp and mlx-lm, on files that those programs' own tools wrote."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from comparison import pictures, programs, recorded, references
from comparison.completion import Client, serving
from comparison.predictions import FLOAT_BOUND, QUANTISED_RATIO, distance
from comparison.verdict import Settings, compare
from harness import QUOLL
from model_checks import preset
from random_models import PRESETS, MlxMode, random_model, read_llama_folder, to_gguf, to_hugging_face, to_mlx
from random_models.tower import TowerSpec, to_mmproj, with_tower
from seeing import CONTAINERS, assert_sees, exif, needs_ffmpeg, probabilities, turned

pytestmark = pytest.mark.full

RANDOM = Settings(quoll=QUOLL, tokens=700, positions=200)
# llama.cpp may be built without SIMD, and then is slow on SmolLM2.
TRAINED = Settings(quoll=QUOLL, tokens=128, positions=128)
# Rows wide enough for every type, and experts that are really chosen.
ROUTED = replace(PRESETS["wide"], head_dim=128, delta_dim=64, experts=6, experts_used=3)


def assert_agrees(model, settings, reference):
    verdict = compare(model, settings)
    print(verdict)
    assert verdict.reference.startswith(reference)
    assert verdict.passed
    return verdict


def quantised_by_llama_cpp(source, recipe, folder, *options):
    target = folder / f"{recipe}.gguf"
    programs.run(programs.llama_cpp("llama-quantize"), *options, source, target, recipe)
    return target


def converted_by_mlx_lm(source, target, options):
    convert = ["-m", "mlx_lm", "convert", "--hf-path", source, "--mlx-path", target]
    programs.run(programs.mlx_python(), *convert, *options.split())
    return target


@pytest.fixture(scope="module")
def smollm2_gguf(smollm2, tmp_path_factory):
    file = to_gguf(read_llama_folder(smollm2)).write(tmp_path_factory.mktemp("smollm2") / "F32.gguf")
    yield file
    file.unlink()


@pytest.fixture(scope="module")
def routed_gguf(tmp_path_factory):
    return to_gguf(random_model(ROUTED)).write(tmp_path_factory.mktemp("routed") / "F32.gguf")


@pytest.fixture(scope="module")
def importance_matrix(routed_gguf):
    """llama-quantize wants one for the smallest types."""
    file = routed_gguf.with_name("imatrix.gguf")
    options = ["-m", routed_gguf, "-f", RANDOM.text, "-o", file, "-c", "256", "-t", "1"]
    programs.run(programs.llama_cpp("llama-imatrix"), *options)
    return file


@pytest.mark.parametrize("name", ["dense", "dense-tied", "moe", "moe3", "yarn"])
def test_a_random_model_agrees_with_transformers(name, tmp_path):
    assert_agrees(to_hugging_face(preset(name)).write(tmp_path), RANDOM, "transformers")


def test_a_random_qwen4_agrees_with_transformers(tmp_path):
    assert_agrees(
        to_hugging_face(preset("qwen4")).write(tmp_path), replace(RANDOM, kv_type="f32"), "transformers"
    )


def test_smollm2_agrees_with_transformers(smollm2):
    assert_agrees(smollm2, Settings(quoll=QUOLL), "transformers")


def test_a_folder_that_transformers_saved_agrees_with_it(tmp_path):
    folder = to_hugging_face(preset("moe3")).write(tmp_path / "source")
    resave = (
        "import sys, transformers as t\n"
        "model = t.AutoModelForCausalLM.from_pretrained(sys.argv[1])\n"
        "model.save_pretrained(sys.argv[2], max_shard_size='500KB')\n"
        "t.AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"
    )
    programs.run(programs.transformers_python(), "-c", resave, folder, tmp_path / "saved")
    assert_agrees(tmp_path / "saved", RANDOM, "transformers")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("dense", "F32"),
        ("dense-tied", "F16"),
        ("moe", "BF16"),
        ("moe3", "F32"),
        ("yarn", "F32"),
        ("llama", "F32"),
    ],
)
def test_a_float_gguf_agrees_with_llama_cpp(name, dtype, tmp_path):
    file = to_gguf(preset(name), dtype)
    # llama-server never goes past this length, not even under YaRN.
    file.keys[file.keys["general.architecture"] + ".context_length"] = 1024
    verdict = assert_agrees(file.write(tmp_path / "model.gguf"), RANDOM, "llama.cpp")
    assert verdict.bound == FLOAT_BOUND


def test_smollm2_as_a_float_gguf_agrees_with_llama_cpp(smollm2_gguf):
    assert_agrees(smollm2_gguf, TRAINED, "llama.cpp")


def test_parts_that_llama_cpp_split_agree_with_it(tmp_path):
    whole = to_gguf(preset("moe"), "F16").write(tmp_path / "whole.gguf")
    options = ["--split-max-tensors", "100", "--no-tensor-first-split"]
    programs.run(programs.llama_cpp("llama-gguf-split"), *options, whole, tmp_path / "m")
    assert_agrees(tmp_path / "m-00002-of-00003.gguf", RANDOM, "llama.cpp")


@pytest.mark.parametrize("recipe", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_quantised_smollm2_is_about_as_near_its_weights_as_in_llama_cpp(recipe, smollm2_gguf, tmp_path):
    verdict = assert_agrees(quantised_by_llama_cpp(smollm2_gguf, recipe, tmp_path), TRAINED, "llama.cpp")
    assert verdict.bound == QUANTISED_RATIO * verdict.llama_cpp.mean_kl


def test_perplexity_is_within_a_hundredth_of_llama_cpps_on_a_quantised_file(smollm2_gguf, tmp_path):
    file = quantised_by_llama_cpp(smollm2_gguf, "Q4_K_M", tmp_path)
    text = tmp_path / "text.txt"
    text.write_bytes(TRAINED.text.read_bytes() + (programs.ROOT / "tools/make_tokenizer.py").read_bytes())
    options = ["-m", file, "-f", text, "-c", "256", "--chunks", "4"]
    theirs = re.search(r"PPL = ([\d.]+)", programs.run(programs.llama_cpp("llama-perplexity"), *options))[1]
    ours = re.search(r"perplexity  ([\d.]+)", programs.run(QUOLL, "perplexity", *options))[1]
    print(f"Quoll {ours}, llama.cpp {theirs}")
    assert float(ours) == pytest.approx(float(theirs), rel=0.01)


@pytest.mark.parametrize("recipe", ["Q8_0", "Q4_K_M", "Q2_K", "IQ4_XS", "IQ3_XXS", "IQ1_S", "MXFP4_MOE"])
def test_a_quantised_moe_is_about_as_near_its_weights_as_in_llama_cpp(
    recipe, routed_gguf, importance_matrix, tmp_path
):
    file = quantised_by_llama_cpp(routed_gguf, recipe, tmp_path, "--imatrix", importance_matrix)
    # A few positions at which rounding picks another expert make much of the mean, so take many.
    assert_agrees(file, replace(RANDOM, tokens=512, positions=512), "llama.cpp")


MLX_CONVERSIONS = [
    "--dtype bfloat16",
    "-q --q-bits 4",
    "-q --q-bits 8 --q-group-size 32 --dtype float16",
    "-q --q-bits 3 --q-group-size 128",
    "-q --q-mode mxfp4",
    "-q --q-mode nvfp4",
    "-q --quant-predicate mixed_2_6",
]


@pytest.mark.parametrize("options", MLX_CONVERSIONS)
def test_a_folder_that_mlx_lm_converted_agrees_with_it(options, tmp_path):
    source = to_hugging_face(preset("wide")).write(tmp_path / "source")
    folder = converted_by_mlx_lm(source, tmp_path / "mlx", options)
    verdict = assert_agrees(folder, Settings(quoll=QUOLL, tokens=160, positions=128), "mlx-lm")
    assert verdict.quoll.mean_kl <= QUANTISED_RATIO * recorded.llama_cpp_distance("Q4_1")


def test_smollm2_that_mlx_lm_quantised_agrees_with_it(smollm2, tmp_path):
    folder = converted_by_mlx_lm(smollm2, tmp_path / "mlx", "-q --q-bits 4")
    assert_agrees(folder, TRAINED, "mlx-lm")


@pytest.mark.parametrize("mode", [MlxMode(5, 64), MlxMode(4, 32, "mxfp4"), MlxMode(4, 16, "nvfp4")], ids=str)
def test_mlx_lm_reads_our_quantised_folders_as_their_dequantised_twins(mode, tmp_path):
    probe, overrides = recorded.random_probe([1, 20]), {"*.mlp.gate": MlxMode(8, 64)}
    quantised = to_mlx(preset("moe"), mode, overrides=overrides).write(tmp_path / "quantised")
    twin = to_mlx(preset("moe"), mode, overrides=overrides, dequantised=True).write(tmp_path / "twin")
    assert distance(references.mlx_lm(twin, probe), references.mlx_lm(quantised, probe)).mean_kl < 1e-9


def photograph(_):
    return [["Hello", pictures.image_file(turned(pictures.scene(611, 817), 6), "JPEG", exif=exif(6))]]


def h264_video(folder):
    file = pictures.video_file(pictures.clip(200, 120, 100, 25).frames, 25, "-pix_fmt yuv420p -f mp4")
    (folder / "video.mp4").write_bytes(file)
    programs.run("ffmpeg", "-i", folder / "video.mp4", "-pix_fmt", "rgb24", folder / "frames.rgb")
    frames = np.fromfile(folder / "frames.rgb", np.uint8).reshape(-1, 120, 200, 3)
    return [[pictures.Video(frames, 25, file), "Hello"]]


@pytest.mark.parametrize(
    ("name", "tower", "chat"),
    [
        ("moe3", TowerSpec(width=128, heads=2, ffn=96, blocks=3, grid=48, seed=1), photograph),
        pytest.param("dense-tied", TowerSpec(seed=2), h264_video, marks=needs_ffmpeg),
    ],
    ids=["photograph", "video"],
)
def test_ordinary_pictures_agree_with_transformers_in_every_container(serve, name, tower, chat, tmp_path):
    model, tower = pictures.seeing_model(name, tower)
    chat = chat(tmp_path)
    seen = pictures.transformers(with_tower(to_hugging_face(model), tower).write(tmp_path / "source"), chat)
    for container, write in CONTAINERS.items():
        (tmp_path / container).mkdir()
        assert_sees(serve(*write(model, tower, "BF16", tmp_path / container), "-t", 1), chat, seen)


def test_llama_cpp_reads_our_mmproj_file_as_quoll_does(serve, tmp_path):
    # Only at the size of the table of positions, since it resizes both that and the image in its own way.
    model, tower = pictures.seeing_model(spec=TowerSpec(grid=16))
    chat = [["Hello", pictures.image_file(pictures.scene(256, 256)), "what is it"]]
    file = to_gguf(model).write(tmp_path / "model.gguf")
    flags = ["--mmproj", str(to_mmproj(tower, "F32").write(tmp_path / "mmproj.gguf"))]
    flags += ["-c", "1024", "-t", "1", "--device", "none", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    with serving(programs.llama_cpp("llama-server"), file, *flags, "--no-warmup") as url:
        theirs, _ = pictures.ask(Client(url), chat)
    assert distance(theirs, probabilities(serve("-m", file, *flags), chat)).mean_kl < FLOAT_BOUND


@pytest.mark.parametrize(
    ("options", "status", "word"),
    [([], 0, "within"), (["--direct"], 0, "within"), (["--bound", "1e-9"], 1, "PAST")],
)
def test_the_command_prints_the_figures_and_fails_past_the_bound(options, status, word, tmp_path):
    file = to_gguf(preset("dense"), "Q8_0").write(tmp_path / "model.gguf")
    command = [sys.executable, programs.ROOT / "tools" / "compare.py", file, "--quoll", QUOLL, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    for phrase in ("mean KL", "worst KL", "same top token", word):
        assert phrase in result.stdout
