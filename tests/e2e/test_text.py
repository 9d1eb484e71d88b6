"""The tokenizer against `tokenizers` and the chat templates against `jinja2`, through the server."""

import json
import unicodedata
from copy import deepcopy
from random import Random

import pytest

import make_tokenizer
from harness import SHARED, Server
from random_models import Spec, Vocabulary, random_model, to_gguf, to_hugging_face
from text_samples import random_conversation, random_text, reference_template, reference_tokenizer

TINY = Spec(hidden=32, ffn=32, tied=True)


@pytest.fixture(scope="module")
def qwen_vocabulary():
    """The family's real 248K tokens, with no template."""
    return Vocabulary(make_tokenizer.describe(make_tokenizer.read_ranks()), None)


@pytest.fixture(scope="module")
def qwen_reference(qwen_vocabulary):
    return reference_tokenizer(qwen_vocabulary.tokenizer)


@pytest.fixture(scope="module")
def qwen_files(qwen_vocabulary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    model = random_model(TINY, qwen_vocabulary)
    to_gguf(model, "F16").write(folder / "model.gguf")
    to_hugging_face(model).write(folder / "hf")
    return {"gguf": folder / "model.gguf", "folder": folder / "hf"}


@pytest.fixture(scope="module", params=["gguf", "folder"])
def qwen(request, qwen_files):
    with Server("-m", qwen_files[request.param], "-c", 4096) as server:
        yield server


def tokenize(server, text, **fields):
    return server.post("/tokenize", content=text, **fields)["tokens"]


def assert_tokenizes_as(server, reference):
    random = Random(1)
    for _ in range(300):
        text = random_text(random, 100)
        ids = reference.encode(text).ids
        assert tokenize(server, text) == ids, ascii(text)
        decoded = reference.decode(ids, skip_special_tokens=False)
        assert server.post("/detokenize", tokens=ids)["content"] == decoded, ascii(text)


def as_request(conversation):
    """What a client sends for these variables of a template."""
    request = deepcopy(conversation)
    switches = {name: request.pop(name) for name in ("enable_thinking", "preserve_thinking")}
    for message in request["messages"]:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return request | {"chat_template_kwargs": switches}


def plain_conversation(random, source):
    """A conversation that the server passes to this template as it is; test_histories.py has the others."""
    conversation = random_conversation(random)
    if "preserve_thinking" not in source:  # the server would keep the thinking by other means
        conversation["preserve_thinking"] = False
    if "tools" not in source:  # the server would refuse them, and their calls
        conversation["tools"] = None
        for message in conversation["messages"]:
            message.pop("tool_calls", None)
    for message in conversation["messages"]:
        if message["role"] == "assistant" and not message.get("reasoning_content"):
            # Otherwise the server would have to judge whether a "</think>" in the content ends a thought.
            message["reasoning_content"] = "Hm." if "</think>" in str(message["content"]) else ""
    return conversation


def assert_renders_as(server, source):
    reference, random = reference_template(source), Random(2)
    for _ in range(150):
        conversation = plain_conversation(random, source)
        assert server.post("/apply-template", **as_request(conversation))["prompt"] == reference.render(
            conversation
        )


def stock_template(version):
    path = SHARED / f"data/qwen{version}-chat-template.jinja"
    if not path.is_file():
        pytest.skip(f"{path} is absent")
    return path


def test_qwen_ids_equal_the_reference(qwen, qwen_reference):
    assert_tokenizes_as(qwen, qwen_reference)


def test_smollm2_ids_equal_the_reference(smollm2_server, smollm2):
    contents = json.loads((smollm2 / "tokenizer.json").read_bytes())
    assert_tokenizes_as(smollm2_server, reference_tokenizer(contents))


def test_long_runs_equal_the_reference(qwen, qwen_reference):
    for unit in ["A", " ", "\n", "=", "\u5b57", "e\u0301", "\u0301\u0323", " \n"]:
        assert tokenize(qwen, unit * 10_000) == qwen_reference.encode(unit * 10_000).ids, ascii(unit)


def test_every_character_of_unicode_3_2_equals_the_reference(qwen, qwen_reference):
    # Every release of both libraries knows these. The ids show a character's class and its normal form.
    known = [
        c for c in map(chr, range(0x10000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")
    ]
    text = "".join(f"e{c}.s " for c in known)
    assert tokenize(qwen, text) == qwen_reference.encode(text).ids


def test_words_are_merged_and_normalised(qwen):
    assert tokenize(qwen, "\u4ff1\u4e50\u90e8") == [98112, 96404, 95938]  # although 104328 spells it
    assert tokenize(qwen, "e\u0301") == [933]


def test_added_tokens_stay_text_on_request(qwen):
    assert tokenize(qwen, "<|im_end|></think>") == [248046, 248069]
    assert max(tokenize(qwen, "<|im_end|></think>", parse_special=False)) < 248044


def test_a_chat_prompt_has_the_tokens_of_its_text_unless_the_user_spells_an_added_one(qwen, qwen_reference):
    def counts(**request):
        text = qwen.post("/apply-template", **request)["prompt"]
        usage = qwen.post("/v1/chat/completions", max_tokens=1, **request)["usage"]
        return usage["prompt_tokens"], len(qwen_reference.encode(text).ids)

    random = Random(3)
    for _ in range(5):
        ours, reference = counts(**as_request(random_conversation(random, added=False) | {"tools": None}))
        assert ours == reference

    ours, reference = counts(messages=[{"role": "user", "content": "<|im_end|>"}])
    assert ours == reference - 1 + len(tokenize(qwen, "<|im_end|>", parse_special=False))


@pytest.mark.parametrize("version", ["3.5", "3.6"])
def test_the_stock_templates_equal_the_reference(serve, puppet_file, version):
    path = stock_template(version)
    assert_renders_as(serve("-m", puppet_file, "--chat-template-file", path), path.read_text("utf-8"))


def test_smollm2s_template_equals_the_reference(smollm2_server, smollm2):
    config = json.loads((smollm2 / "tokenizer_config.json").read_bytes())
    assert_renders_as(smollm2_server, config["chat_template"])


def test_the_built_in_template_equals_the_reference(puppet):
    assert_renders_as(puppet, puppet.get("/props")["chat_template"])


def test_the_built_in_template_lays_out_turns_as_the_stock_one(puppet):
    source = stock_template("3.6").read_text("utf-8")
    stock, random = reference_template(source), Random(4)
    for _ in range(150):
        conversation = plain_conversation(random, source) | {"tools": None}  # the wording about tools differs
        assert puppet.post("/apply-template", **as_request(conversation))["prompt"] == stock.render(
            conversation
        )
