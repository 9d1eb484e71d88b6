"""One set of weights gives the same results however a converter laid it out."""

import json
from dataclasses import replace

import numpy as np
import pytest

from comparison import recorded
from model_checks import assert_matches_transformers, predict, preset
from random_models import PRESETS, GgufTensor, MlxMode, Stored, random_model, to_gguf, to_hugging_face, to_mlx

SPEC = PRESETS["moe"]
PROBE = recorded.random_probe([1, 40])
WITH_MTP = random_model(replace(SPEC, mtp=True))


@pytest.fixture(scope="module")
def plain_gguf(tmp_path_factory):
    file = to_gguf(preset("moe"), "Q8_0").write(tmp_path_factory.mktemp("plain") / "model.gguf")
    return predict(file, PROBE).logprobs.tolist()


def three_rope_sections(file):
    file.keys["qwen35moe.rope.dimension_sections"] = SPEC.rope_sections


def dt_without_bias_suffix(file):
    file.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): tensor for name, tensor in file.tensors.items()}


def kv_heads_for_each_layer(file):
    counts = [0 if SPEC.is_recurrent(i) else SPEC.kv_heads for i in range(SPEC.layers)]
    file.keys["qwen35moe.attention.head_count_kv"] = counts


def recurrent_layers_listed(file):
    file.keys["qwen35moe.attention.recurrent_layers"] = [SPEC.is_recurrent(i) for i in range(SPEC.layers)]
    file.keys["qwen35moe.full_attention_interval"] = 2  # the list overrides it


def no_attention_interval(file):
    del file.keys["qwen35moe.full_attention_interval"]


def bundled_vision_tensors(file):
    file.tensors["v.patch_embd.weight"] = GgufTensor("F16", np.ones((8, 3, 16, 16), np.float16))
    file.tensors["v.blk.0.attn_qkv.weight"] = GgufTensor("F16", np.ones((24, 8), np.float16))
    file.keys["qwen35moe.vision.block_count"] = 1


def bundled_mtp_tensors(file):
    file.tensors |= {n: GgufTensor("F32", w) for n, w in WITH_MTP.weights.items() if n.startswith("mtp.")}


def trailing_mtp_block(file):
    vars(file).update(vars(to_gguf(WITH_MTP, "Q8_0")))


def ollama_dialect(file):
    for change in (
        three_rope_sections,
        dt_without_bias_suffix,
        kv_heads_for_each_layer,
        bundled_vision_tensors,
        bundled_mtp_tensors,
    ):
        change(file)
    file.keys["qwen35moe.ssm.v_head_reordered"] = True


def wide_alignment(file):
    file.keys["general.alignment"] = 4096


def tensors_in_reverse(file):
    file.tensors = dict(reversed(file.tensors.items()))


def counts_in_64_bits(file):
    file.keys = {key: np.uint64(value) if type(value) is int else value for key, value in file.keys.items()}


def merged_from_parts(file):
    file.keys |= {"split.no": np.uint16(0), "split.count": np.uint16(0)}


@pytest.mark.parametrize(
    "change",
    [
        three_rope_sections,
        dt_without_bias_suffix,
        kv_heads_for_each_layer,
        recurrent_layers_listed,
        no_attention_interval,
        bundled_vision_tensors,
        bundled_mtp_tensors,
        trailing_mtp_block,
        ollama_dialect,
        wide_alignment,
        tensors_in_reverse,
        counts_in_64_bits,
        merged_from_parts,
    ],
)
def test_a_variant_gguf_gives_the_very_same_probabilities(change, plain_gguf, tmp_path):
    file = to_gguf(preset("moe"), "Q8_0")
    change(file)
    assert predict(file.write(tmp_path / "model.gguf"), PROBE).logprobs.tolist() == plain_gguf


@pytest.mark.parametrize(
    ("name", "kind", "stacks"),
    [
        ("dense", "Q8_0", {"attn_qkv_gate", "ssm_beta_alpha", "ffn_gate_up"}),
        ("moe", "F16", {"attn_qkv_gate", "ssm_beta_alpha", "ffn_gate_up_exps", "ffn_gate_up_shexp"}),
        ("wide", "Q4_K", {"attn_qkv_gate", "ssm_beta_alpha", "ffn_gate_up_exps", "ffn_gate_up_shexp"}),
        ("llama", "Q4_0", {"ffn_gate_up"}),
    ],
)
def test_stacked_matrices_give_the_very_same_probabilities(name, kind, stacks, tmp_path):
    apart = to_gguf(preset(name), kind)
    stacked = apart.stacked()
    assert {tensor.split(".")[2] for tensor in stacked.tensors.keys() - apart.tensors.keys()} == {
        "attn_qkv",
        *stacks,
    }
    expected = predict(apart.write(tmp_path / "apart.gguf"), PROBE).logprobs.tolist()
    assert predict(stacked.write(tmp_path / "stacked.gguf"), PROBE).logprobs.tolist() == expected


@pytest.mark.parametrize("empty_first", [True, False])
@pytest.mark.parametrize("named", [0, 1, 2, "folder"])
def test_a_split_gguf_gives_the_same_whichever_part_is_named(named, empty_first, plain_gguf, tmp_path):
    parts = to_gguf(preset("moe"), "Q8_0").write_split(tmp_path / "m", 3, empty_first=empty_first)
    assert predict(tmp_path if named == "folder" else parts[named], PROBE).logprobs.tolist() == plain_gguf


def test_a_gguf_is_known_by_its_contents_under_any_name(plain_gguf, tmp_path):
    blob = to_gguf(preset("moe"), "Q8_0").write(tmp_path / "sha256-0123 (modèle)")
    assert predict(blob, PROBE).logprobs.tolist() == plain_gguf


def test_a_folder_of_links_into_a_cache_loads(plain_gguf, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for i, part in enumerate(to_gguf(preset("moe"), "Q8_0").write_split(tmp_path / "m", 2)):
        (tmp_path / "snapshot" / part.name).symlink_to(part.rename(tmp_path / f"blob{i}"))
    assert predict(tmp_path / "snapshot" / "m-00001-of-00002.gguf", PROBE).logprobs.tolist() == plain_gguf


@pytest.mark.parametrize("shards", [0, 1, 3])
@pytest.mark.parametrize("fused_experts", [True, False])
@pytest.mark.parametrize("nested", [True, False])
def test_every_hugging_face_layout_matches_transformers(nested, fused_experts, shards, tmp_path):
    folder = to_hugging_face(WITH_MTP, nested=nested, fused_experts=fused_experts)
    assert_matches_transformers(folder.write(tmp_path, shards), "moe")


def only_layer_types(text):
    for key in ("full_attention_interval", "attn_output_gate", "mtp_num_hidden_layers"):
        del text[key]


def only_attention_interval(text):
    del text["layer_types"]


def tied_only_at_the_top_level(text):
    del text["tie_word_embeddings"]


def integer_rope_base(text):
    text["rope_parameters"]["rope_theta"] = int(text["rope_parameters"]["rope_theta"])


def keys_that_change_nothing(text):
    text |= {"output_gate_type": "swish", "pad_token_id": None, "mlp_only_layers": []}


@pytest.mark.parametrize(
    "change",
    [
        only_layer_types,
        only_attention_interval,
        tied_only_at_the_top_level,
        integer_rope_base,
        keys_that_change_nothing,
    ],
)
def test_a_variant_configuration_matches_transformers(change, tmp_path):
    folder = to_hugging_face(preset("dense-tied"))
    change(folder.config["text_config"])
    assert_matches_transformers(folder.write(tmp_path), "dense-tied")


def test_a_configuration_saved_by_a_windows_editor_loads(tmp_path):
    config = to_hugging_face(preset("dense")).write(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent="\t"), "utf-8-sig", newline="\r\n")
    assert_matches_transformers(tmp_path, "dense")


def test_a_safetensors_file_stands_for_its_folder(tmp_path):
    to_hugging_face(preset("dense")).write(tmp_path, shards=2)
    assert_matches_transformers(tmp_path / "model-00002-of-00002.safetensors", "dense")


def test_mtp_and_vision_tensors_in_an_mlx_folder_change_nothing(tmp_path):
    folder = to_mlx(preset("moe"), MlxMode())
    expected = predict(folder.write(tmp_path / "plain"), PROBE)
    for name, values in WITH_MTP.weights.items():
        if name.startswith("mtp."):
            folder.tensors["language_model." + name] = Stored.rounded(values, "BF16")
    folder.tensors["vision_tower.patch_embed.proj.weight"] = Stored.rounded(np.ones((8, 2, 16, 16, 3)), "F16")
    assert (
        predict(folder.write(tmp_path / "merged", shards=2), PROBE).logprobs.tolist()
        == expected.logprobs.tolist()
    )


def test_rows_that_have_no_token_are_never_generated(serve, tmp_path):
    model = random_model(replace(PRESETS["dense"], padding=400))
    server = serve("-m", to_hugging_face(model).write(tmp_path))
    reply = server.post("/completion", prompt=[1], n_predict=100, ignore_eos=True, return_tokens=True, seed=1)
    assert len(reply["tokens"]) == 100
    assert max(reply["tokens"]) < model.vocabulary.size()


def test_a_token_that_has_no_row_fails_only_the_request_that_holds_it(serve, tmp_path):
    folder = to_hugging_face(random_model(PRESETS["dense"]))
    added = folder.vocabulary.tokenizer["added_tokens"]
    added.append({**added[-1], "id": folder.vocabulary.size(), "content": "<extra>"})
    server = serve("-m", folder.write(tmp_path))
    assert server.send("POST", "/completion", {"prompt": "<extra>", "n_predict": 1}).status == 400
    assert server.post("/completion", prompt="Hello", n_predict=4, ignore_eos=True)["tokens_predicted"] == 4


@pytest.mark.parametrize(
    ("mode", "entry"),
    [
        (MlxMode(6, 64), {"bits": 6, "group_size": None, "mode": "affine"}),  # as mixed recipes write it
        (MlxMode(4, 32), {"group_size": 32}),
        (MlxMode(4, 32, "mxfp4"), {"mode": "mxfp4"}),
        (MlxMode(4, 16, "nvfp4"), {"bits": None, "group_size": None, "mode": "nvfp4"}),
    ],
)
def test_what_an_mlx_override_leaves_out_takes_the_modes_default(mode, entry, tmp_path):
    folder = to_mlx(preset("wide"), MlxMode(8, 128), overrides={"*.lm_head": mode})
    expected = predict(folder.write(tmp_path), PROBE)
    folder.config["quantization"]["language_model.lm_head"] = entry
    assert predict(folder.write(tmp_path), PROBE).logprobs.tolist() == expected.logprobs.tolist()


def test_every_json_file_may_hold_numbers_as_python_writes_them(tmp_path):
    folder = to_hugging_face(preset("moe")).write(tmp_path)
    for path in (
        folder / name for name in ("config.json", "generation_config.json", "tokenizer_config.json")
    ):
        settings = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(settings | {"limits": [-np.inf, np.inf, np.nan]}))
    assert_matches_transformers(folder, "moe")
