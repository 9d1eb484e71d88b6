"""Qwen4, on random models: against transformers and numpy, in each container, through caches and drafts."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from caching import complete, tokens
from comparison import pictures, recorded
from comparison.completion import Client
from comparison.predictions import FLOAT_BOUND, Predictions, Probe, distance
from harness import Server, run_quoll
from model_checks import FLAGS, assert_matches_transformers, assert_refused, predict, preset, refusal
from plans import plan
from random_models import (
    PRESETS,
    GgufTensor,
    MlxMode,
    Stored,
    forward,
    random_model,
    small_vocabulary,
    to_gguf,
    to_hugging_face,
    to_mlx,
    to_mmproj,
)
from random_models.forward import Forward
from seeing import CONTAINERS as SEEING
from seeing import assert_sees, needs_ffmpeg

NAMES = [name for name, spec in PRESETS.items() if spec.streams]
EXACT = ("-ctk", "f32", "-ctv", "f32")  # rounding changes a few close choices of blocks
PLE = "model.language_model.layers.1.ple."

CONTAINERS = {
    "gguf": lambda model, path: to_gguf(model, "BF16").write(path / "model.gguf"),
    "stacked-gguf": lambda model, path: to_gguf(model).stacked().write(path / "model.gguf"),
    "hugging-face": lambda model, path: to_hugging_face(model).write(path, shards=3),
    "text-only": lambda model, path: to_hugging_face(model, nested=False, whole_table=True).write(path),
    "mlx-vlm": lambda model, path: to_mlx(model).write(path),
    "mlx-lm": lambda model, path: to_mlx(model, qwen4_by_mlx_lm=True).write(path),
}


def predictions_of(logits):
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    ids = np.argsort(-logprobs, axis=1)
    return Predictions(ids, np.take_along_axis(logprobs, ids, axis=1))


def by_numpy(model, probe):
    reference = Forward(model)
    hidden = reference.hidden(probe.tokens[: max(probe.lengths)])
    return predictions_of(reference.logits(hidden[[n - 1 for n in probe.lengths]]))


def divergences(expected, actual):
    def row(predictions, i):
        return Predictions(predictions.ids[[i]], predictions.logprobs[[i]])

    return [distance(row(expected, i), row(actual, i)).mean_kl for i in range(len(expected.ids))]


@pytest.mark.parametrize("name", NAMES)
def test_numpy_matches_transformers(name):
    probe, expected = recorded.load(name)
    assert distance(expected, by_numpy(preset(name), probe)).worst_kl < 1e-7


def test_numpys_mtp_head_matches_transformers():
    probe, expected = recorded.load("qwen4-mtp")
    reference = Forward(random_model(replace(PRESETS["qwen4"], mtp=True)))
    hidden = reference.mtp_hidden(reference.hidden(probe.tokens[:-1]), probe.tokens[1:])
    logits = reference.logits(hidden[[n - 1 for n in probe.lengths]], mtp=True)
    assert distance(expected, predictions_of(logits)).worst_kl < 1e-7


@pytest.mark.parametrize(
    ("name", "container"),
    [
        (name, container)
        for name in NAMES
        for container in CONTAINERS
        if "gguf" not in container or name in ("qwen4", "qwen4-wide")  # it has no keys for the others
    ],
)
def test_every_kind_matches_transformers_in_every_container(name, container, tmp_path):
    assert_matches_transformers(CONTAINERS[container](preset(name), tmp_path), name, *EXACT)


@pytest.mark.parametrize(("kv_type", "bound"), [("f16", FLOAT_BOUND), ("q8_0", 1e-3), ("q4_0", 0.1)])
def test_rounded_keys_and_values_leave_most_positions_near_transformers(kv_type, bound, tmp_path):
    probe, expected = recorded.load("qwen4")
    actual = predict(CONTAINERS["gguf"](preset("qwen4"), tmp_path), probe, "-ctk", kv_type, "-ctv", kv_type)
    print(distance(expected, actual), np.median(divergences(expected, actual)))
    assert np.median(divergences(expected, actual)) < bound


def test_a_long_prompt_matches_numpy_when_threads_share_the_choice_of_blocks(tmp_path):
    model = random_model(replace(PRESETS["qwen4-dense"], layers=2, attention_interval=2, heads=1, kv_heads=1))
    probe = Probe(tokens(4203, seed=2), [1500, 4200, 4201, 4202, 4203], recorded.QWEN4_PROBE.top)
    actual = predict(to_hugging_face(model).write(tmp_path), probe, *EXACT, "-c", 4608, "-t", 3)
    assert distance(by_numpy(model, probe), actual).worst_kl < 1e-6


def leave_out(monkeypatch, part):
    """Returns a model whose numpy pass lacks that part."""
    model = random_model(PRESETS["qwen4"])
    if part in ("sparsity", "the sigmoid gate"):
        changes = {"indexer": None} if part == "sparsity" else {"sigmoid_gate": False}
        return replace(model, spec=replace(model.spec, **changes))
    if part in ("relu", "signed_root"):
        monkeypatch.setattr(forward, part, lambda x: x)
    elif part == "the ends of texts":
        histories = forward.histories
        monkeypatch.setattr(
            forward, "histories", lambda *given: np.where((h := histories(*given[:2], -1)) < 0, given[2], h)
        )
    else:
        changed = [weights for name, weights in model.weights.items() if part in name]
        assert changed
        for weights in changed:
            weights[:] = 0
    return model


@pytest.mark.parametrize(
    "part",
    [
        *(
            "hc_norm",
            "input_mix_weight_down",
            "input_mix_weight_up",
            "block_inject_weight",
            "the sigmoid gate",
        ),
        *(
            "ngram_embedding",
            "ple.key_proj",
            "norm_key",
            "norm_query",
            "norm_conv",
            "ple.conv1d",
            "signed_root",
        ),
        *("the ends of texts", "sparsity", "relu", "q_layernorm", "k_layernorm"),
    ],
)
def test_the_bound_catches_a_part_that_is_left_out(monkeypatch, part):
    probe, expected = recorded.load("qwen4")
    assert distance(expected, by_numpy(leave_out(monkeypatch, part), probe)).mean_kl > 10 * FLOAT_BOUND


@needs_ffmpeg
@pytest.mark.parametrize("container", ["gguf", "hugging-face", "mlx"])
def test_the_positions_and_placeholders_of_pictures_match_transformers(serve, container, tmp_path):
    server = serve(*SEEING[container](*pictures.seeing_qwen4(), "BF16", tmp_path), *EXACT, "-t", 1)
    assert_sees(server, pictures.recorded_chats()["both"], pictures.load("qwen4-both"), bound=1e-8)


@pytest.mark.parametrize("container", ["gguf", "mlx"])
def test_a_quantised_model_and_table_stay_near_their_weights(container, tmp_path):
    model = preset("qwen4-wide")
    if container == "gguf":
        file = to_gguf(model, "Q8_0", types={"per_layer*": "Q4_0", "*_exps*": "Q5_0"})
        pair = [file.dequantised().write(tmp_path / "twin.gguf"), file.write(tmp_path / "quantised.gguf")]
    else:
        pair = [
            to_mlx(model, MlxMode(), dequantised=plain).write(tmp_path / str(plain))
            for plain in (True, False)
        ]
    measured = distance(*(predict(one, recorded.QUANTISED_PROBE) for one in pair))
    print(measured)
    assert measured.mean_kl < 3 * recorded.llama_cpp_distance("Q8_0")


@cache
def with_head():
    return random_model(replace(PRESETS["qwen4"], layers=4, mtp=True), small_vocabulary(template=None))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    file = to_gguf(with_head(), "Q8_0").write(tmp_path_factory.mktemp("qwen4") / "model.gguf")
    return ["-m", file, "-c", 2048, "-t", 1]


def replies(server):
    repeating = tokens(9, seed=3) * 30  # so that lookup has drafts
    return [complete(server, prompt, n_predict=24)[1] for prompt in (tokens(1, 1), tokens(250, 2), repeating)]


def test_threads_batches_drafts_and_experts_from_disk_change_no_probability(serve, served):
    expected = replies(serve(*served, "--spec-type", "none"))
    drafting = serve(*served, "-t", 3, "-ub", 37, "--no-spec-adaptive")
    assert replies(drafting) == expected
    assert drafting.post("/completion", prompt=[1], n_predict=8, ignore_eos=True)["timings"]["draft_n"] > 0
    assert replies(serve(*served, "--expert-cache", 0, "--no-spec-adaptive")) == expected


def test_a_prompt_from_the_cache_in_memory_or_on_disk_has_the_same_probabilities(serve, served, tmp_path):
    flags = [*served, "--cache-disk", "1G", "--cache-dir", tmp_path]
    prompt, server = tokens(700, seed=4), serve(*flags)
    expected = complete(server, prompt, cache_prompt=False)[1]
    complete(server, prompt[:602])
    cached, reply = complete(server, prompt)
    assert cached >= 601 and reply == expected
    assert server.stop() == 0
    cached, reply = complete(serve(*flags), prompt)
    assert cached >= 601 and reply == expected
    assert complete(serve(*flags, "--override-kv", "qwen4exp.attention.indexer.top_k=int:8"), prompt)[0] == 0


def test_the_plan_counts_only_a_batchs_pages_of_the_table(tmp_path):
    def planned(least_rows):
        ngrams = replace(PRESETS["qwen4"].ngrams, least_rows=least_rows)
        file = to_gguf(random_model(replace(PRESETS["qwen4"], layers=4, ngrams=ngrams)))
        return plan("-m", file.write(tmp_path / "model.gguf"), "-c", 1024, "-ub", 16).splitlines()

    small, large = planned(3000), planned(6000)
    (row,) = set(large[:-1]) - set(small)
    assert re.fullmatch(r"n-gram rows +[\d.]+ MB  of a table of 12\.\d MB, which stays on disk", row)


@pytest.fixture
def on_ggml(monkeypatch, tmp_path):
    if "ggml-cpu" not in run_quoll("--list-devices").stdout:
        pytest.skip("this build has no ggml")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return ["--device", "ggml-cpu"]


@pytest.mark.parametrize(
    ("name", "placement"),
    [
        *[(name, "") for name in NAMES],
        ("qwen4", "-ngl 5 --n-cpu-moe 6"),
        ("qwen4", "--expert-cache 0 --moe-cache-mib 200kB"),
        ("qwen4-odd", "-ngl 3 --cpu-moe"),
    ],
)
def test_a_gpu_with_the_cpus_help_matches_transformers(on_ggml, name, placement, tmp_path):
    probe, expected = recorded.load(name)
    folder = to_hugging_face(preset(name), "F32").write(tmp_path / "model")
    with Server("-m", folder, *FLAGS, *EXACT, *on_ggml, *placement.split()) as server:
        measured = distance(expected, Client(server.url).predict(probe))
    print(measured)
    assert "agrees with the CPU" in server.log and "warning" not in server.log
    assert measured.mean_kl < FLOAT_BOUND


@pytest.mark.parametrize("container", ["gguf", "hugging-face"])
def test_a_gpu_agrees_with_the_cpu_on_drafts_and_restored_states(on_ggml, container, tmp_path):
    model = with_head()
    file = (
        to_gguf(model).write(tmp_path / "m.gguf")
        if container == "gguf"
        else to_hugging_face(model, "F32").write(tmp_path / "m")
    )
    result = run_quoll("check-gpu", "-m", file, "-t", 1, *EXACT, *on_ggml)
    assert result.returncode == 0 and "warning" not in result.stderr, result.stdout + result.stderr
    assert max(map(float, re.findall(r"([\d.]+)% apart", result.stdout))) < 0.01


def test_a_repository_laid_out_as_the_official_one_is_planned_and_served(cli, serve, tmp_path):
    folder = tmp_path / "model"
    to_hugging_face(random_model(PRESETS["qwen4"], small_vocabulary(template="Own text"))).write(folder)
    (folder / "tokenizer-compat").mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (folder / name).rename(folder / "tokenizer-compat" / name)
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    cli.hub.publish("owner/model", files)
    planned = cli.output("plan", "-hf", "owner/model", "--assume-ram", "8G")
    assert planned.startswith(cli.output("plan", "-m", folder, "--assume-ram", "8G"))
    assert not [path for path in cli.hub.downloaded() if path.endswith("tokenizer.json")]
    cli.output("pull", "-hf", "owner/model")
    (snapshot,) = cli.cache.glob("*/snapshots/*")
    server = serve("-m", snapshot, "-c", 256)
    assert (
        server.post("/apply-template", messages=[{"role": "user", "content": "Hi"}])["prompt"] == "Own text"
    )


def test_a_folders_own_constants_win_over_its_seed(tmp_path):
    folder = to_hugging_face(preset("qwen4"))
    folder.config["text_config"]["seed"] += 1
    assert_matches_transformers(folder.write(tmp_path), "qwen4", *EXACT)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hc_sinkhorn_steps": 3}, "text_config.hc_sinkhorn_steps"),
        ({"rope_parameters": {"mscale": 2, "rope_theta": 1e4, "partial_rotary_factor": 0.25}}, "mscale"),
        ({"output_gate_type": "relu"}, "output_gate_type"),
        ({"indexer_kv_heads": 2}, "indexer_kv_heads"),
        ({"indexer_budget": 50}, "budget"),
        ({"indexer_head_dim": 8}, "indexer_head_dim"),
        ({"hc_count": 1}, "one stream"),
        ({"attention_bias": True}, "attention_bias"),
        ({"ple_layer_ids": [4]}, "ple_layer_ids"),
        ({"ple_layer_ids": [0]}, "ple_layer_ids"),
        ({"ple_layer_ids": []}, "no place"),
        ({"ngram_size": 1}, "heads of n-grams"),
        ({"eos_token_id": None}, "eos_token_id"),
    ],
    ids=str,
)
def test_a_configuration_that_cannot_be_followed_is_refused_by_name(change, cause, tmp_path):
    folder = to_hugging_face(preset("qwen4"))
    folder.config["text_config"] |= change
    assert_refused(folder.write(tmp_path), cause)


def test_a_tensor_too_many_or_too_few_is_refused_by_name(tmp_path):
    folder = to_hugging_face(preset("qwen4"))
    extra = {PLE + "gate_bias": Stored.rounded(np.ones(4, np.float32), "F32")}
    assert_refused(replace(folder, tensors=folder.tensors | extra).write(tmp_path), PLE + "gate_bias")
    del folder.tensors[PLE + "ple_embedding.ngram_embedding.shard_7.weight"]
    assert_refused(folder.write(tmp_path), "n-gram table", "rows")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("ple.head_vocab_sizes", [0] * 16, "out of range"),
        ("ple.head_offsets", [10**6] * 16, "n-gram table"),
        ("ple.layer_multipliers", [np.uint64(2**62)] * 3, "out of range"),
        ("ple.layer_multipliers", [3], "ple.layer_multipliers"),
        ("attention.compress_ratios", [0, 0, 0, 4, 0, 0, 0, 2], "compress_ratios"),
    ],
)
def test_a_ggufs_key_that_cannot_be_followed_is_refused(key, value, cause, tmp_path):
    file = to_gguf(preset("qwen4"))
    file.keys["qwen4exp." + key] = value
    assert_refused(file.write(tmp_path / "model.gguf"), cause)


@pytest.mark.parametrize("ratios", [[0] * 8, 4])
def test_blocks_have_the_usual_size_where_a_converter_lost_it(ratios, tmp_path):
    file = to_gguf(preset("qwen4"))
    file.keys["qwen4exp.attention.compress_ratios"] = ratios
    assert_matches_transformers(file.write(tmp_path / "model.gguf"), "qwen4", *EXACT)


@pytest.mark.parametrize("name", ["v.blk.0.ls1.weight", "clip.vision.swiglu_clamp"])
def test_a_tower_with_an_unknown_tensor_or_key_is_refused_by_name(name, tmp_path):
    model, tower = pictures.seeing_qwen4()
    file = to_mmproj(tower)
    if name.startswith("clip."):
        file.keys[name] = 7.0
    else:
        file.tensors[name] = GgufTensor("F32", np.ones(4, np.float32))
    flags = ["-m", to_gguf(model).write(tmp_path / "m.gguf"), "--mmproj", file.write(tmp_path / "t.gguf")]
    result = run_quoll("plan", *flags)
    assert result.returncode != 0 and name in result.stderr


def test_a_scaled_table_is_refused(tmp_path):
    file = to_gguf(preset("qwen4"))
    file.tensors["per_layer_token_embd.scale"] = GgufTensor("F32", np.ones(1, np.float32))
    assert_refused(file.write(tmp_path / "model.gguf"), "per_layer_token_embd.scale")


def test_an_unknown_key_is_refused_until_the_user_vouches_for_it(tmp_path):
    model = to_gguf(preset("qwen4"))
    model.keys["qwen4exp.attention.sinks"] = 1
    file, remedy = model.write(tmp_path / "model.gguf"), "--override-kv qwen4exp.attention.sinks=str:ignore"
    assert remedy in refusal(file)
    assert_matches_transformers(file, "qwen4", *EXACT, *remedy.split())
