"""Templates with the rules of Qwen3.8's, and with those that Qwen4's is thought to have."""

import pytest

import make_puppet_model
from chat_apis import (
    ALL_APIS,
    APIS,
    CHAT,
    COUNTERS,
    MESSAGES,
    OLLAMA,
    RESPONSES,
    Answer,
    ask,
    call_text,
    prompt_of,
)

USER = {"role": "user", "content": "Hi"}
TURNS = """
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\\n' }}
  {%- if m.role == 'assistant' and preserve_thinking is not false %}
    {{- '<think>\\n' + m.reasoning_content | default('') | trim + '\\n</think>\\n\\n' }}
  {%- endif %}
  {{- m.content | trim + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}"""
QWEN38 = (
    """
{%- set effort = reasoning_effort | default('xhigh') %}
{%- if enable_thinking is not false and effort not in ('xhigh', 'medium', 'low') %}
  {{- raise_exception('Unexpected effort.') }}
{%- endif %}"""
    + TURNS
    + "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '<think>\\n' }}{% endif %}"
)
QWEN4 = (
    """
{%- set effort = reasoning_effort | default('off' if enable_thinking is false else 'high') %}
{%- if effort not in (['off'] if enable_thinking is false else ['low', 'high', 'xhigh']) %}
  {{- raise_exception('Unexpected effort.') }}
{%- endif %}
{{- effort }}"""
    + TURNS.replace("<think>\\n", "<think>").replace("\\n</think>\\n\\n", "</think>")
    + "{{ '<think></think>' if effort == 'off' else '<think>' }}{% endif %}"
)


@pytest.mark.parametrize(
    ("content", "thinking", "answer"),
    [
        ("<think>\nHm.\n</think>\n\nYes.", "Hm.", "Yes."),
        ("Hm.\n</think>\n\nWrite </think> last.", "Hm.", "Write </think> last."),
        ("<think>Is it </think>?\n</think>\n\nYes.", "Is it </think>?", "Yes."),
        ("<think>\nCut o", "Cut o", ""),
        ("Write </think> last.", "", "Write </think> last."),
    ],
)
def test_thinking_in_a_replys_text_makes_one_block(serve, puppet_file, content, thinking, answer):
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", QWEN38)
    prompt = prompt_of(server, USER, {"role": "assistant", "content": content}, USER)
    assert f"assistant\n<think>\n{thinking}\n</think>\n\n{answer}<|im_end|>" in prompt


def test_qwen38_keeps_earlier_thinking_unless_a_request_clears_it(serve, puppet_file):
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", QWEN38)
    thought = {"type": "thinking", "thinking": "Hm."}
    blocks = [USER, {"role": "assistant", "content": [thought, {"type": "text", "text": "Yes."}]}, USER]
    reasoning = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]}
    items = [USER, reasoning, {"role": "assistant", "content": "Yes."}, USER]

    def count(api, **fields):
        history = {"input": items} if api == RESPONSES else {"messages": blocks}
        return server.post(COUNTERS[api], **history, **fields)["input_tokens"]

    cleared = count(MESSAGES, preserve_thinking=False)
    assert count(MESSAGES) == count(RESPONSES) == count(RESPONSES, reasoning={"context": "auto"}) > cleared
    assert count(RESPONSES, reasoning={"context": "current_turn"}) == cleared
    for keep in ({}, {"keep": {"type": "thinking_turns", "value": 1}}):
        edits = [{"type": "clear_thinking_20251015", **keep}]
        assert count(MESSAGES, context_management={"edits": edits}) == cleared


def test_ollamas_levels_of_thinking_reach_qwen38s_template(serve, puppet_file):
    template = QWEN38 + "{{ 'x' * {'low': 1, 'medium': 2, 'xhigh': 3}[effort] }}"
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", template)
    counts = [
        server.post(OLLAMA, messages=[USER], think=think, stream=False)["prompt_eval_count"]
        for think in ("low", "medium", "high", True)
    ]
    assert [count - counts[0] for count in counts] == [0, 1, 2, 2]


def test_qwen38_has_one_temperature_for_thinking_with_or_without_tools(make_puppet, cli):
    older, newer = (
        cli.run("show", make_puppet({"": "Yes."}, template)).stdout for template in (None, QWEN38)
    )
    assert "0.6" in older and "0.6" not in newer


def test_qwen4s_efforts_include_off(serve, puppet_file):
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", QWEN4, "--reasoning", "on")
    levels = {
        "none": "off",
        "off": "off",
        "minimal": "low",
        "medium": "high",
        "high": "high",
        "ultra": "xhigh",
    }
    for asked, level in levels.items():
        assert prompt_of(server, USER, reasoning_effort=asked).startswith(level + "<")
    assert prompt_of(server, USER, reasoning_effort="high", enable_thinking=False).startswith("off<")


@pytest.mark.parametrize("api", APIS)
def test_a_prompt_that_ends_in_a_bare_tag_opens_the_thinking(serve, puppet_file, api):
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", QWEN4)
    answer = ask(server, api, "Hi", logit_bias={"z": 1000}, max_tokens=3)
    assert (answer.reasoning, answer.content) == ("zzz", "")


def test_quoll_closes_qwen4s_thinking_without_line_breaks(serve, puppet_file):
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", QWEN4)
    fields = {"logit_bias": {"z": 1000}, "reasoning_budget_tokens": 2, "reasoning_format": "none"}
    assert ask(server, CHAT, "Hi", **fields, max_tokens=4).content == "<think>zz</think>z"
    schema = {"type": "json_schema", "json_schema": {"name": "seven", "schema": {"const": 7}}}
    assert ask(server, CHAT, "Hi", **fields, response_format=schema).content == "<think>zz</think>7"
    begun = {"role": "assistant", "reasoning_content": "Hm.", "content": "Ye"}
    assert prompt_of(server, USER, begun).endswith("<think>Hm.</think>Ye")


@pytest.mark.parametrize("api", ALL_APIS)
def test_qwen4s_tags_count_as_tokens_even_where_they_are_special(serve, tmp_path, api):
    script = {"": "It is `odd\n</think>\n\nSee ` and\n" + call_text("read", path="a.c")}
    template = "{{ tools | default([]) | tojson }}" + QWEN4.replace(
        "else '<think>' }}", "else '<think>\\n' }}"
    )  # as a puppet needs it
    keys, tensors = make_puppet_model.puppet(script, template)
    kinds = keys["tokenizer.ggml.token_type"]
    keys["tokenizer.ggml.token_type"] = [3 if kind == 4 else kind for kind in kinds]
    make_puppet_model.write(tmp_path / "puppet.gguf", keys, tensors)
    tools = {"read": {"type": "object", "properties": {"path": {"type": "string"}}}}
    server = serve("-m", tmp_path / "puppet.gguf", "-c", 2048)
    assert ask(server, api, "Hi", tools=tools) == Answer(
        "It is `odd", "See ` and", [("read", {"path": "a.c"})], "tool_calls"
    )
