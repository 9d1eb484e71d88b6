"""Prompts with images and video, against results recorded from transformers."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from comparison import pictures
from comparison.completion import Client
from comparison.predictions import FLOAT_BOUND, distance
from harness import Server, run_quoll
from random_models import PRESETS, random_model, random_tower, to_gguf, to_hugging_face, to_mmproj, with_tower
from seeing import CONTAINERS, assert_sees, needs_ffmpeg, png, probabilities, refusal, showing

CHATS = pictures.recorded_chats()
NAMES = [pytest.param(name, marks=[] if "image" in name else needs_ffmpeg) for name in CHATS]
seeing_model = cache(pictures.seeing_model)


def assert_matches(server, name, bound=FLOAT_BOUND):
    assert_sees(server, CHATS[name], pictures.load(name), bound)


@pytest.fixture(scope="module", params=CONTAINERS)
def files(request, tmp_path_factory):
    return CONTAINERS[request.param](*seeing_model(), "BF16", tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def server(files):
    with Server(*files, "-t", 2) as running:
        yield running


def on_ggml(*flags):
    if "ggml-cpu" not in run_quoll("--list-devices").stdout:
        pytest.skip("this build has no ggml")
    return Server(*flags, "--device", "ggml-cpu", "-t", 1)


@pytest.mark.parametrize("name", NAMES)
def test_pictures_match_transformers_in_every_container(server, name):
    assert_matches(server, name)


@needs_ffmpeg
def test_a_tower_on_the_gpu_matches_transformers_in_every_container(files):
    with on_ggml(*files) as server:
        for name in CHATS:
            assert_matches(server, name, 10 * FLOAT_BOUND)  # ggml rounds activations to the weights' type
        assert "are encoded on ggml-cpu" in server.log and "warning" not in server.log


def test_the_tower_can_stay_on_the_cpu_beside_a_gpu(seeing_gguf):
    with on_ggml(*seeing_gguf, "--no-mmproj-offload") as server:
        assert_matches(server, "images")
        assert "are encoded on the CPU" in server.log


@pytest.mark.parametrize(("dtype", "bound"), [("F16", FLOAT_BOUND), ("F32", FLOAT_BOUND), ("Q8_0", 1e-2)])
def test_every_type_of_mmproj_file_matches_transformers(serve, dtype, bound, tmp_path):
    flags = CONTAINERS["gguf"](*seeing_model(), dtype, tmp_path)
    assert_matches(serve(*flags, "-t", 1), "image", bound)
    with on_ggml(*flags) as server:
        assert_matches(server, "image", bound)


def test_threads_batches_and_drafts_do_not_change_what_is_seen(serve, seeing_gguf, tmp_path):
    expected = probabilities(serve(*seeing_gguf, "-t", 1, "--spec-type", "none"), CHATS["images"])
    model = random_model(replace(PRESETS["dense"], mtp=True), seeing_model()[0].vocabulary)
    with_head = to_gguf(model).write(tmp_path / "model.gguf")
    server = serve(*seeing_gguf, "-m", with_head, "-t", 3, "-ub", 37, "--no-spec-adaptive")
    assert probabilities(server, CHATS["images"]).logprobs.tolist() == expected.logprobs.tolist()
    reply = server.post("/v1/chat/completions", **showing(png(64, 64)), max_tokens=8, ignore_eos=True)
    assert reply["timings"]["draft_n"] > 0


# In each head of the queries and keys, the pairs that turn with the row change places with the others.
ACROSS = [*np.arange(576).reshape(16, 2, 18)[:, ::-1].flat, *range(576, 864)]
MISTAKES = {
    "the table of positions transposed": ("pos_embed.weight", lambda t: t.reshape(12, 12, -1).swapaxes(0, 1)),
    "a patch mirrored": ("patch_embed.proj.weight", lambda kernel: kernel[..., ::-1]),
    "the frames exchanged": ("patch_embed.proj.weight", lambda kernel: kernel[:, :, ::-1]),
    "a bias left out": ("blocks.1.attn.qkv.bias", np.zeros_like),
    "rows and columns exchanged in a rotation": ("blocks.0.attn.qkv.", lambda qkv: qkv[ACROSS]),
}


@needs_ffmpeg
@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_bound_catches_a_small_mistake(serve, mistake, tmp_path):
    start, change = MISTAKES[mistake]
    model, tower = seeing_model()
    changed = {
        name: change(w).reshape(w.shape) for name, w in tower.weights.items() if name.startswith(start)
    }
    flags = CONTAINERS["gguf"](model, replace(tower, weights=tower.weights | changed), "F16", tmp_path)
    actual, _ = pictures.ask(Client(serve(*flags, "-t", 1).url), CHATS["video"])
    measured = distance(pictures.load("video").predictions(), actual)
    print(measured)
    assert measured.mean_kl > 10 * FLOAT_BOUND


def test_a_tower_changes_nothing_for_text_and_can_be_left_out(serve, files, server):
    blind = serve(*files[:2], "-t", 1, "--no-mmproj")
    with_it, without = (probabilities(one, [["Hello"]]).logprobs.tolist() for one in (server, blind))
    assert with_it == without
    assert [one.get("/props")["modalities"]["vision"] for one in (server, blind)] == [True, False]
    assert "no vision weights" in refusal(blind, showing(png(64, 64)))


FAULTS = {
    "hidden size of 64": lambda file: file.keys.update({"clip.vision.projection_dim": 64}),
    "no vision tower of Qwen3.5": lambda file: file.keys.update({"clip.projector_type": "gemma3"}),
    "holds no vision tower": lambda file: file.keys.update(
        {"clip.vision.is_deepstack_layers": [False, True]}
    ),
    "7 heads": lambda file: file.keys.update({"clip.vision.attention.head_count": 7}),
    "patch_size": lambda file: file.keys.update({"clip.vision.patch_size": 14}),
    "v.position_embd.weight": lambda file: file.keys.update({"clip.vision.image_size": 768}),
    "v.blk.1.ffn_down.bias": lambda file: file.tensors.pop("v.blk.1.ffn_down.bias"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_an_mmproj_file_that_does_not_suit_is_refused_with_the_cause(seeing_gguf, cause, tmp_path):
    file = to_mmproj(seeing_model()[1])
    FAULTS[cause](file)
    result = run_quoll(*seeing_gguf, "--mmproj", file.write(tmp_path / "mmproj.gguf"), "--port", 0)
    assert result.returncode == 1 and cause in result.stderr.replace(str(tmp_path), "")


def test_a_folder_whose_tower_does_not_suit_is_served_without_it(serve, tmp_path):
    folder = with_tower(to_hugging_face(seeing_model()[0]), random_tower(64)).write(tmp_path)
    server = serve("-m", folder, "-t", 1)
    assert "Going on without vision" in server.log and not server.get("/props")["modalities"]["vision"]
