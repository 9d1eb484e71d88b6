"""Log-probabilities from every container and type, against results recorded from the references."""

from dataclasses import replace

import pytest

from comparison import recorded
from comparison.predictions import FLOAT_BOUND, QUANTISED_RATIO, Probe, distance
from model_checks import assert_matches_transformers, client_for, predict, preset
from random_models import PRESETS, MlxMode, random_model, to_gguf, to_hugging_face, to_mlx

CONTAINERS = {
    "gguf": lambda model, dtype, path: to_gguf(model, dtype).write(path / "model.gguf"),
    "hugging-face": lambda model, dtype, path: to_hugging_face(model, dtype).write(path),
    "mlx": lambda model, dtype, path: to_mlx(model, dtype=dtype).write(path),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", [name for name, spec in PRESETS.items() if not spec.streams])
def test_every_kind_of_model_matches_transformers_in_every_container(name, container, tmp_path):
    assert_matches_transformers(CONTAINERS[container](preset(name), "BF16", tmp_path), name)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dtype", ["F16", "F32"])
def test_every_float_type_matches_transformers(dtype, container, tmp_path):
    assert_matches_transformers(CONTAINERS[container](preset("moe3"), dtype, tmp_path), "moe3")


def test_smollm2_matches_transformers_on_real_text(smollm2):
    assert_matches_transformers(smollm2, "smollm2")


def test_yarn_by_flags_matches_yarn_in_the_configuration(tmp_path):
    file = to_gguf(preset("dense")).write(tmp_path / "model.gguf")
    assert_matches_transformers(
        file, "yarn", "--rope-scaling", "yarn", "--rope-scale", "4", "--yarn-orig-ctx", "256"
    )


def test_yarn_in_the_configuration_can_be_turned_off(tmp_path):
    folder = to_hugging_face(preset("yarn"))
    folder.config["text_config"]["max_position_embeddings"] = 1024
    assert_matches_transformers(folder.write(tmp_path), "dense", "--rope-scaling", "none")


def test_a_reply_has_the_probabilities_of_the_same_tokens_in_a_prompt(tmp_path):
    prompt = recorded.FLOAT_PROBE.tokens[:250]  # the reply crosses into a second page of KV
    file = to_gguf(preset("moe")).write(tmp_path / "model.gguf")
    with client_for(file) as client:
        reply = client.generate(prompt, 12, top=20)
        tokens = prompt + reply.ids[:, 0].tolist()
        cold = replace(client, extra_fields={"cache_prompt": False})
        read = cold.predict(Probe(tokens, list(range(250, 262)), top=20))
    assert reply.logprobs.tolist() == read.logprobs.tolist()


MISTAKES = {
    "value heads in Hugging Face's order": (
        "linear_attn.in_proj_z.weight",
        lambda z: z.reshape(2, 2, -1).swapaxes(0, 1),
    ),
    "one added twice to a norm": ("self_attn.k_norm.weight", lambda norm: norm + 1),
    "rotary halves exchanged": (
        "self_attn.k_norm.weight",
        lambda norm: norm[[*range(8, 16), *range(8), *range(16, 64)]],
    ),
    "taps reversed": ("linear_attn.conv1d.weight", lambda taps: taps[..., ::-1]),
    "decay a little too fast": ("linear_attn.A_log", lambda a_log: a_log + 0.25),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_bound_catches_a_small_mistake(mistake, tmp_path):
    suffix, change = MISTAKES[mistake]
    model = random_model(PRESETS["dense"])
    name = next(name for name in model.weights if name.endswith(suffix))
    model.weights[name] = change(model.weights[name]).reshape(model.weights[name].shape)
    probe, expected = recorded.load("dense")
    actual = predict(to_hugging_face(model, "F32").write(tmp_path), probe)
    assert distance(expected, actual).mean_kl > 10 * FLOAT_BOUND


def assert_near_its_dequantised_twin(quantised, twin, llama_cpp_distance):
    measured = distance(predict(twin, recorded.QUANTISED_PROBE), predict(quantised, recorded.QUANTISED_PROBE))
    print(f"{measured}; {measured.mean_kl / llama_cpp_distance:.2f} times llama.cpp's")
    assert measured.mean_kl <= QUANTISED_RATIO * llama_cpp_distance


@pytest.mark.parametrize("recipe", recorded.RECIPES)
def test_a_quantised_gguf_is_about_as_near_its_weights_as_in_llama_cpp(recipe, tmp_path):
    model = recorded.quantised_model(recipe)
    assert_near_its_dequantised_twin(
        model.write(tmp_path / "quantised.gguf"),
        model.dequantised().write(tmp_path / "twin.gguf"),
        recorded.llama_cpp_distance(recipe),
    )


EIGHT_BIT_ROUTERS = dict.fromkeys(["*.mlp.gate", "*.shared_expert_gate"], MlxMode(8, 64))
MLX_RECIPES = {
    "2-bit": (MlxMode(2, 32), "BF16", {}),
    "3-bit": (MlxMode(3, 64), "F16", {}),
    "4-bit": (MlxMode(4, 128), "F32", {}),
    "5-bit": (MlxMode(5, 32), "F32", {}),
    "6-bit": (MlxMode(6, 128), "BF16", {}),
    "8-bit": (MlxMode(8, 32), "F16", {}),
    "published-4-bit": (MlxMode(4, 64), "BF16", EIGHT_BIT_ROUTERS),
    "mxfp4": (MlxMode(4, 32, "mxfp4"), "BF16", EIGHT_BIT_ROUTERS),
    "nvfp4": (MlxMode(4, 16, "nvfp4"), "BF16", EIGHT_BIT_ROUTERS),
    "mixed": (
        MlxMode(3, 128),
        "BF16",
        {
            "*.switch_mlp.up_proj": MlxMode(6, 32),
            "*.switch_mlp.down_proj": MlxMode(4, 32, "mxfp4"),
            "*.v_proj": MlxMode(5, 128),
            "*.k_proj": MlxMode(2, 64),
            "*.in_proj_a": None,
            "*.lm_head": None,
        },
    ),
}


@pytest.mark.parametrize("recipe", MLX_RECIPES)
def test_a_quantised_mlx_folder_is_about_as_near_its_weights_as_q4_1_in_llama_cpp(recipe, tmp_path):
    # llama.cpp cannot read these. Q4_1 is its type with a scale and an offset for each small group.
    mode, dtype, overrides = MLX_RECIPES[recipe]
    assert_near_its_dequantised_twin(
        to_mlx(preset("wide"), mode, dtype, overrides=overrides).write(tmp_path / "quantised"),
        to_mlx(preset("wide"), mode, dtype, overrides=overrides, dequantised=True).write(tmp_path / "twin"),
        recorded.llama_cpp_distance("Q4_1"),
    )
