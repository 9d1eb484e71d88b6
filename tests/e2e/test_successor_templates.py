"""Templates with the rules of Qwen3.8's, and with those that Qwen4's is thought to have."""

import pytest

from chat_apis import APIS, ask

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
    + TURNS
    + "{{ '<think></think>' if effort == 'off' else '<think>' }}{% endif %}"
)


def prompt_of(server, *messages, **fields):
    return server.post("/apply-template", messages=list(messages), **fields)["prompt"]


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


def test_qwen38_has_one_temperature_for_thinking_with_or_without_tools(make_puppet, cli):
    older, newer = (
        cli.run("show", make_puppet({"": "Yes."}, template)).stdout for template in (None, QWEN38)
    )
    assert "0.6" in older and "0.6" not in newer


def test_qwen4s_efforts_include_off(serve, puppet_file):
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", QWEN4)
    levels = {"none": "off", "off": "off", "minimal": "low", "medium": "high", "high": "high", "max": "xhigh"}
    for asked, level in levels.items():
        assert prompt_of(server, USER, reasoning_effort=asked).startswith(level + "<")
    assert prompt_of(server, USER, reasoning_effort="high", enable_thinking=False).startswith("off<")


@pytest.mark.parametrize("api", APIS)
def test_a_prompt_that_ends_in_a_bare_tag_opens_the_thinking(serve, puppet_file, api):
    server = serve("-m", puppet_file, "-c", 256, "--chat-template", QWEN4)
    answer = ask(server, api, "Hi", logit_bias={"z": 1000}, max_tokens=3)
    assert (answer.reasoning, answer.content) == ("zzz", "")
