"""Seeded texts and conversations for testing the tokenizer and chat templates, and their references."""

import json
from random import Random
from typing import Any

from jinja2 import Template, TemplateError
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

# Each group leans on one rule of splitting or normalising.
FRAGMENTS = [
    [
        "the",
        "quoll",
        "Hunts",
        "NIGHT",
        "a",
        "x",
        "Jap\u00f3n",
        "stra\u00dfe",
        "\u03a9\u03bc\u03ad\u03b3\u03b1",
    ],
    ["'s", "'S", "'t", "'re", "'RE", "'vE", "'m", "'ll", "'Ll", "'d", "'\u017f", "'", "'l", "\u2019s"],
    [" ", " ", " ", "  ", "    ", "\t", "\n", "\n\n", "\r\n", "\r", " \n "],
    ["\u00a0", "\u3000", "\u2028", "\u0085", "\x0b", "\x1c", "\u200b", "\ufeff", "\x00", "\x04", "\x7f"],
    ["1", "42", "2026", "3.14", "\u0663", "\u00b2", "\u00bd", "\u2167"],
    [".", ",", "!?", "==", "->", "({", "});", '"', "\\", "_", "<", "|>", "</", "\u2014", "\u3002"],
    ["e\u0301", "\u0301", "a\u0323\u0302", "a\u0302\u0323", "\u212b", "\u0958", "\u0344", "\u0338"],
    [
        "\u1112\u1161\u11ab",
        "\ud55c",
        "\uac00\u11a7",
        "\u11a8",
        "\u4ff1\u4e50\u90e8",
        "\u5b57",
        "\u304b\u3099",
    ],
    ["\u0e19\u0e49\u0e33", "\u0939\u093f\u0928\u094d\u0926\u0940", "\u0633\u064e\u0644\u0627\u0645"],
    ["\U0001f600", "\U0001f469\u200d\U0001f4bb", "\u2764\ufe0f", "\U00020000", "\ufffd", "\U0010ffff"],
]
ADDED = ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "</think>", "<|image_pad|>", "<|im_end"]
NUMBERS = [0, 7, -3, 2**53 + 1, 2**64 - 1, 0.5, -0.0, 3.0, 1e-5, 1e-4, 1e15, 1e16, 1.5e300, 0.1 + 0.2]


def random_text(random: Random, fragments: int = 12, added: bool = True) -> str:
    groups = [*FRAGMENTS, ADDED] if added else FRAGMENTS
    return "".join(random.choice(random.choice(groups)) for _ in range(random.randint(0, fragments)))


def random_value(random: Random, added: bool, depth: int = 2) -> Any:
    kind = random.randrange(5 if depth else 3)
    if kind < 3:
        return [random_text(random, 4, added), random.choice(NUMBERS), random.choice([True, False, None])][
            kind
        ]
    items = [random_value(random, added, depth - 1) for _ in range(random.randint(0, 3))]
    return items if kind == 3 else {random_text(random, 2, added): item for item in items}


def random_conversation(random: Random, added: bool = True) -> dict[str, Any]:
    """The variables of a well-formed agent's conversation, as a chat template gets them."""

    def text() -> str:
        return random_text(random, added=added)

    def call() -> dict[str, Any]:
        keys = random.sample(["path", "limit", "items", "a b"], random.randint(0, 3))
        arguments = {key: random_value(random, added) for key in keys}
        return {"id": "call", "type": "function", "function": {"name": "read", "arguments": arguments}}

    def tool(name: str) -> dict[str, Any]:
        path = {"type": "string", "description": text(), "default": random_value(random, added)}
        parameters = {"type": "object", "properties": {"path": path}, "required": ["path"]}
        return {
            "type": "function",
            "function": {"name": name, "description": text(), "parameters": parameters},
        }

    messages: list[dict[str, Any]] = [{"role": "system", "content": text()}] if random.random() < 0.5 else []
    messages.append({"role": "user", "content": text()})
    for _ in range(random.randint(0, 3)):
        reply: dict[str, Any] = {"role": "assistant", "content": text()}
        if random.random() < 0.5 and (reasoning := text()):
            reply["reasoning_content"] = reasoning
        if calls := [call() for _ in range(random.randint(0, 2))]:
            reply["tool_calls"] = calls
        messages += [reply, *({"role": "tool", "tool_call_id": "call", "content": text()} for _ in calls)]
        if not calls or random.random() < 0.3:
            messages.append({"role": "user", "content": text()})

    tools = [tool(name) for name in ["read", "write"][: random.randint(0, 2)]]
    switches = {name: random.random() < 0.5 for name in ("enable_thinking", "preserve_thinking")}
    return {"messages": messages, "tools": tools or None, "add_generation_prompt": True, **switches}


def reference_tokenizer(contents: dict[str, Any]) -> Any:
    """What encodes and decodes for these contents of tokenizer.json."""
    tokenizer: Any = Tokenizer.from_str(json.dumps(contents))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on


def reference_template(source: str) -> Template:
    """The template under jinja2, with the settings and additions that transformers gives it."""

    def refuse(message: str) -> None:
        raise TemplateError(message)

    def to_json(value: Any, **options: Any) -> str:
        return json.dumps(value, **{"ensure_ascii": False, **options})

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = refuse
    return environment.from_string(source)
