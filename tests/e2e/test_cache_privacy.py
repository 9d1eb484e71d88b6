"""Whose prompts a request may reuse, and how long they stay on disk."""

import pytest

from caching import write_model
from harness import Server
from seeing import png, showing

KEYS = ["--api-key", "k1,k2"]
K1, K2 = {"Authorization": "Bearer k1"}, {"Authorization": "Bearer k2"}
SECRET = "My PIN is 4817."
CHAT = {"messages": [{"role": "user", "content": SECRET}], "max_tokens": 1}

# For each route: a request, and the path to the count of cached tokens in its reply.
ROUTES = {
    "/v1/chat/completions": (CHAT, ["usage", "prompt_tokens_details", "cached_tokens"]),
    "/v1/messages": (CHAT, ["usage", "cache_read_input_tokens"]),
    "/v1/responses": (
        {"input": SECRET, "max_output_tokens": 1},
        ["usage", "input_tokens_details", "cached_tokens"],
    ),
    "/v1/completions": (
        {"prompt": SECRET, "max_tokens": 1},
        ["usage", "prompt_tokens_details", "cached_tokens"],
    ),
    "/completion": ({"prompt": SECRET, "n_predict": 1}, ["timings", "cache_n"]),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ["-m", write_model(tmp_path_factory.mktemp("hybrid") / "model.gguf"), "-t", 1, "-c", 1024]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def on_disk(model, folder):
    return [*model, "--cache-disk", "1G", "--cache-dir", folder]


def hits(server, headers=None, route="/v1/chat/completions", **fields):
    """Whether any of the secret prompt was cached."""
    body, path = ROUTES[route]
    reply = server.send("POST", route, body | fields, headers)
    assert reply.status == 200, reply.body
    value = reply.json()
    for key in path:
        value = value[key]
    return value > 0


@pytest.mark.parametrize("route", ROUTES)
def test_a_key_or_a_salt_reuses_only_its_own_prompts(serve, model, route):
    server = serve(*model, *KEYS)
    clients = [(K1, None), (K2, None), (K1, "a"), (K1, "b"), (K2, "a")]
    for expected in (False, True):
        assert [hits(server, key, route, cache_salt=salt) for key, salt in clients] == [expected] * 5


def test_the_key_that_was_accepted_counts_and_not_its_header_or_a_placeholder(serve, model):
    server = serve(*model, *KEYS)
    assert not hits(server, {"Authorization": "Bearer dummy", "X-Api-Key": "k1"})
    assert not hits(server, {"Authorization": "Bearer dummy", "X-Api-Key": "k2"})
    assert hits(server, K1 | {"X-Api-Key": "dummy"})


def test_keys_share_prompts_if_the_operator_asks_and_a_salt_still_parts_them(serve, model):
    server = serve(*model, *KEYS, "--cache-shared")
    assert [hits(server, K1), hits(server, K2), hits(server, K2, cache_salt="a")] == [False, True, False]


def test_a_salt_that_is_no_string_is_refused(serve, model):
    reply = serve(*model).send("POST", "/v1/chat/completions", CHAT | {"cache_salt": 7})
    assert reply.status == 400 and "cache_salt" in reply.json()["error"]["message"]


def test_prompts_on_disk_stay_with_their_key(on_disk):
    with Server(*on_disk, *KEYS) as server:
        hits(server, K1)
    with Server(*on_disk) as server:
        assert not hits(server) and not hits(server, cache_salt="k1")
    with Server(*on_disk, "--api-key", "k2,k1") as server:
        assert [hits(server, K2), hits(server, K1)] == [False, True]


def test_an_image_is_encoded_once_for_each_key(serve, seeing_gguf):
    server = serve(*seeing_gguf, "-t", 1, "--metrics", *KEYS)
    body = showing(png(64, 64)) | {"max_tokens": 1, "cache_prompt": False}
    for key in (K1, K2, K1):
        assert server.send("POST", "/v1/chat/completions", body, key).status == 200
    lines = server.send("GET", "/metrics", headers=K1).body.decode().splitlines()
    assert {"quoll:pictures_encoded_total 2", "quoll:pictures_reused_total 1"} <= set(lines)
