"""The GPU back end, on ggml's CPU device. Only a build with ggml runs these."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from caching import complete, metric, tokens, write_model
from command_line import wait_until
from harness import run_quoll
from plans import process_bytes, size_after
from random_models import PRESETS, MlxMode, random_model, small_vocabulary, to_gguf, to_hugging_face, to_mlx

ON_GGML = ["--device", "ggml-cpu", "-t", 1]
PLACEMENTS = {
    "whole": "",
    "split": "--cpu-moe --moe-cache-mib 200kB",
    "mixed": "-ngl 3 --n-cpu-moe 2 -ctk q8_0 -ctv q8_0",
    "disk": "--expert-cache 0 --moe-cache-mib 200kB",
}


@pytest.fixture(scope="module", autouse=True)
def ggml():
    if "ggml-cpu" not in run_quoll("--list-devices").stdout:
        pytest.skip("this build has no ggml")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def hybrid(**changes):
    return random_model(replace(PRESETS["moe3"], **changes), small_vocabulary(template=None))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Each token goes to every expert, so rounding cannot change the routing."""
    return to_gguf(hybrid(mtp=True, experts=4), "F32").write(tmp_path_factory.mktemp("gpu") / "model.gguf")


def check(*flags):
    """The greatest distance from the CPU's logits in per cent, and the log."""
    result = run_quoll("check-gpu", *ON_GGML, *flags)
    assert result.returncode == 0 and "warning" not in result.stderr, result.stdout + result.stderr
    return max(map(float, re.findall(r"([\d.]+)% apart", result.stdout))), result.stderr


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_agrees_with_the_cpu(model, placement):
    assert check("-m", model, *PLACEMENTS[placement].split())[0] < (2 if placement == "mixed" else 0.3)


@pytest.mark.parametrize("preset", ["dense", "dense-tied", "moe3", "llama", "yarn"])
def test_a_folders_own_order_of_heads_and_pairs_is_kept(tmp_path, preset):
    folder = to_hugging_face(random_model(PRESETS[preset]), dtype="F32").write(tmp_path / "model")
    assert check("-m", folder)[0] < 1  # ggml sums attention in f16


@pytest.mark.parametrize(
    ("mode", "held", "lossless"),
    [
        (MlxMode(3, 64), "q4_1", True),
        (MlxMode(4, 64), "q4_1", True),
        (MlxMode(5, 32), "q5_1", True),
        (MlxMode(8, 128), "q8_0", False),
        (MlxMode(4, 32, "mxfp4"), "mxfp4", True),
        (MlxMode(4, 16, "nvfp4"), "q8_0", False),
    ],
)
def test_mlx_weights_are_converted_and_any_loss_is_stated(tmp_path, mode, held, lossless):
    distance, log = check("-m", to_mlx(random_model(PRESETS["wide"]), mode).write(tmp_path / "mlx"))
    assert distance < 4
    assert (
        f"bits are held as {held}, " + ("without loss" if lossless else "which moves them by up to 0.") in log
    )


@pytest.mark.parametrize("experts", ["Q4_K", "Q6_K", "IQ2_S", "IQ3_XXS", "IQ4_XS", "MXFP4", "BF16"])
def test_gguf_types_are_used_as_they_are(tmp_path, experts):
    file = to_gguf(random_model(PRESETS["wide"]), "Q8_0", types={"*_exps.weight": experts}).write(
        tmp_path / "m.gguf"
    )
    assert check("-m", file, "--n-cpu-moe", 1, "--moe-cache-mib", 1)[0] < 4


def test_trained_weights_agree_with_the_cpu(smollm2):
    assert check("-m", smollm2, "-t", 2, "-ngl", 6)[0] < 2


def assert_close(got, expected, tolerance):
    """Up to the first token that differs, which must be a near tie."""
    for ours, theirs in zip(got, expected, strict=True):
        assert ours["logprob"] == pytest.approx(theirs["logprob"], abs=tolerance)
        if ours["id"] != theirs["id"]:
            return


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_caches_drafts_and_neighbours_work_in_each_placement(serve, model, tmp_path, placement):
    prompts = [tokens(300, 1) + tokens(20 * i, i) for i in range(1, 7)]
    reference = serve("-m", model, "-c", 2048, "--spec-type", "none")
    expected = [complete(reference, prompt, n_predict=24)[1] for prompt in prompts]
    flags = ["-m", model, "-c", 1024, "-np", 3, "--cache-dir", tmp_path, "--cache-disk", "1G", *ON_GGML]
    flags += ["--no-spec-adaptive", *PLACEMENTS[placement].split()]

    def ask_all(server):
        with ThreadPoolExecutor(len(prompts)) as pool:
            answers = list(pool.map(lambda prompt: complete(server, prompt, n_predict=24), prompts))
        for (_, got), wanted in zip(answers, expected, strict=True):
            assert_close(got, wanted, 0.1 if placement == "mixed" else 0.02)
        return min(cached for cached, _ in answers)

    server = serve(*flags)
    ask_all(server)
    assert ask_all(server) >= 300
    assert (
        server.post("/completion", prompt=prompts[0], n_predict=8, ignore_eos=True)["timings"]["draft_n"] > 0
    )
    assert (metric(server, "expert_gpu_hits_total") > 0) == ("--moe-cache-mib" in flags)
    wait_until(lambda: metric(server, "cache_disk_writes_total") > 0)
    assert server.stop() == 0 and "GPU: ggml-cpu" in server.log and "warning" not in server.log
    assert ask_all(serve(*flags)) >= 300


@pytest.mark.parametrize("placement", ["whole", "split"])
def test_decoding_reuses_its_graphs(serve, model, placement):
    server = serve(
        "-m",
        model,
        "-c",
        1024,
        "-v",
        "--spec-type",
        "none",
        "--gpu-check",
        "off",
        *ON_GGML,
        *PLACEMENTS[placement].split(),
    )
    complete(server, tokens(10, 1), n_predict=20)
    built = server.log.count("is built")
    complete(server, tokens(10, 1), n_predict=200)
    assert built > 0 and server.log.count("is built") < 2 * built


def test_a_gpu_that_cannot_run_the_model_gives_way_to_the_cpu(serve, tmp_path):
    flags = [
        "-m",
        write_model(tmp_path / "model.gguf", head_dim=48),
        "-c",
        512,
        "-ctk",
        "q8_0",
        "-ctv",
        "q8_0",
    ]
    server = serve(*flags, *ON_GGML)
    assert (
        "Going on with the CPU alone. The model cannot start on ggml-cpu. A GPU cannot quantise" in server.log
    )
    assert complete(server, tokens(20, 1)) == complete(serve(*flags), tokens(20, 1))


def test_a_device_that_is_not_there_is_named(serve, model):
    assert "CPU alone. There is no device CUDA7" in serve("-m", model, "-c", 512, "--device", "CUDA7").log
    result = run_quoll("check-gpu", "-m", model)
    assert result.returncode == 1 and "No GPU is in use" in result.stderr


def test_the_context_in_ram_is_stored_once(serve, tmp_path):
    """Nearly all of this model's memory is its context, which one prompt fills."""
    file = write_model(
        tmp_path / "model.gguf", heads=8, kv_heads=8, head_dim=256, attention_interval=1, layers=4
    )
    server = serve("-m", file, "-c", 2048, "-np", 1, "-ub", 64, "-ctk", "f32", "-ctv", "f32", *ON_GGML)
    context = size_after(r"GPU: .* context", server.log)
    before = process_bytes(server, "RssAnon")
    for seed in (1, 2):
        complete(server, tokens(1500, 1) + tokens(200, seed), n_predict=1)
    assert context > 100e6 and process_bytes(server, "RssAnon") - before < context / 3
