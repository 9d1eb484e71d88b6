"""Blocks and items beyond text and function calls: how they read in the prompt, and what they set."""

import pytest

from chat_apis import APIS, CHAT, COUNTERS, MESSAGES, RESPONSES, ask, call_text, prompt_of, request

USER = {"role": "user", "content": "Hi"}
# Qwen3.8's rule.
EFFORT_TEMPLATE = """
{%- if enable_thinking is not false and reasoning_effort not in ('low', 'medium', 'xhigh') %}
  {{- raise_exception('Unexpected effort.') }}
{%- endif %}
{{- 'x' * {'low': 1, 'medium': 2, 'xhigh': 3}[reasoning_effort] }}"""


def say(role, *parts, **fields):
    return {"role": role, "content": list(parts), **fields}


def tokens_of(server, api, entries, **fields):
    return server.post(COUNTERS[api], **{"input" if api == RESPONSES else "messages": entries}, **fields)[
        "input_tokens"
    ]


def test_a_hosted_tools_past_call_is_a_call_and_a_result(puppet):
    use = {"type": "server_tool_use", "id": "1", "name": "bash_code_execution", "input": {"command": "ls"}}
    record = {"type": "bash_code_execution_result", "stdout": "a.c\nb.c", "return_code": 0}
    result = {"type": "bash_code_execution_tool_result", "tool_use_id": "1", "content": record}
    prompt = prompt_of(puppet, USER, say("assistant", use, result, {"type": "text", "text": "Two."}), USER)
    assert (
        call_text("bash_code_execution", command="ls") + "<|im_end|>\n<|im_start|>user\n<tool_response>"
        in prompt
    )
    assert (
        "stdout: a.c\nb.c\nreturn_code: 0\n</tool_response><|im_end|>\n<|im_start|>assistant\nTwo." in prompt
    )


def test_a_built_in_tools_items_equal_a_functions(puppet):
    arguments = {"commands": ["ls"]}
    own = [
        {"type": "shell_call", "call_id": "c", "action": arguments | {"timeout_ms": None}},
        {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a.c"}]},
    ]
    plain = [
        {"type": "function_call", "call_id": "c", "name": "shell", "arguments": arguments},
        {"type": "function_call_output", "call_id": "c", "output": "stdout: a.c"},
    ]
    first, second = (
        puppet.post(RESPONSES, input=[USER, *items], n_predict=1)["usage"] for items in (own, plain)
    )
    assert (
        second["input_tokens_details"]["cached_tokens"]
        == first["input_tokens"] - 1
        == second["input_tokens"] - 1
    )


def test_labels_are_shown(puppet):
    source = {"type": "text", "data": "Body."}
    document = {"type": "document", "source": source, "title": "Notes", "context": "Old."}
    result = {"type": "tool_result", "content": "No such file.", "is_error": True}
    prompt = prompt_of(puppet, say("user", result, document), USER | {"name": "Ann"})
    for text in ("title: Notes\ncontext: Old.\nBody.", "[The call failed.]\nNo such file.", "user\nAnn: Hi"):
        assert text in prompt


@pytest.mark.parametrize(
    "part",
    [{"type": "input_text", "text": "Zebra"}, {"type": "encrypted_content", "encrypted_content": "Zebra"}],
)
def test_an_agents_message_is_read(puppet, part):
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": [part]}
    assert puppet.post(RESPONSES, input=[item])["output"][0]["content"][0]["text"].startswith("Stripes")


@pytest.mark.parametrize("api", APIS)
def test_an_unknown_type_is_a_short_notice_and_a_warning(puppet, api):
    new = {"type": "hologram\n", "data": "é" * 5000}
    histories = [[say("user", new)], *([[USER, new]] if api == RESPONSES else [])]
    for entries in histories:
        reply = puppet.post(api, **{"input" if api == RESPONSES else "messages": entries}, n_predict=1)
        (warning,) = reply["warnings"]
        assert '"hologram\\n", which Quoll does not know' in warning and warning in puppet.log
        assert 50 < tokens_of(puppet, api, entries) - tokens_of(puppet, api, [USER]) < 400


@pytest.mark.parametrize(
    ("api", "entry"),
    [
        (CHAT, {"role": "assistant", "tool_calls": [{"id": "1", "type": "dig", "dig": {"depth": 3}}]}),
        (RESPONSES, {"type": "dig_call", "name": {"depth": 3}}),
        (MESSAGES, say("assistant", {"type": "dig_tool_use", "id": 1, "depth": 3})),
    ],
)
def test_a_new_kind_of_call_is_shown_whatever_its_fields_are(puppet, api, entry):
    reply = puppet.post(
        api, **{"input" if api == RESPONSES else "messages": [USER, entry, USER]}, n_predict=1
    )
    assert "does not know" in reply["warnings"][0]
    assert tokens_of(puppet, api, [USER, entry, USER]) > tokens_of(puppet, api, [USER, USER]) + 30


def test_thinking_may_come_in_parts(puppet):
    def prompt(thinking):
        reply = say("assistant", {"type": "thinking", "thinking": thinking}, "So")
        return prompt_of(puppet, USER, reply, USER, preserve_thinking=True)

    assert "Well" in prompt("Well") == prompt([{"type": "text", "text": "Well"}])


def test_a_malformed_part_of_a_result_is_a_notice_and_warnings_are_few(puppet):
    result = say("tool", *[{"type": "text", "value": "kept"}] * 20)
    assert prompt_of(puppet, USER, result).count('{"value":"kept"}') == 20
    warnings = puppet.post(CHAT, messages=[USER, result], n_predict=1)["warnings"]
    assert len(warnings) == 9 and "more warnings" in warnings[-1]


def test_warnings_on_the_history_stay_beside_a_grammars(puppet):
    for fields in ({"grammar": 'root ::= "a"'}, {"json_schema": {"type": "array", "uniqueItems": True}}):
        reply = puppet.post(CHAT, messages=[say("user", {"type": "input_audio"})], n_predict=1, **fields)
        assert "audio" in reply["warnings"][-1]


def test_an_encrypted_summary_is_a_notice(puppet):
    reply = puppet.post(
        RESPONSES, input=[{"type": "compaction", "encrypted_content": "x"}, USER], n_predict=1
    )
    assert 'wrote "input[0]"' in reply["warnings"][0]
    assert reply["usage"]["input_tokens"] > tokens_of(puppet, RESPONSES, [USER]) + 50


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (RESPONSES, {"input": [USER, {"type": "compaction_trigger"}]}),
        (MESSAGES, {"messages": [USER], "compaction": {"type": "summarize"}}),
        (MESSAGES, {"messages": [USER], "thread": {"type": "continue", "previous_message_id": "1"}}),
    ],
)
def test_compaction_and_held_threads_are_refused(puppet, api, body):
    reply = puppet.send("POST", api, body)
    assert reply.status == 400 and reply.json()["error"]["message"].startswith("Quoll ")


@pytest.mark.parametrize("content", ["Be quick.", [{"type": "text", "text": "Be quick."}]])
def test_a_system_message_is_cleared_by_the_users_next(puppet, content):
    note = {"role": "system", "content": content, "clear_at": "next_user_message"}
    answer = {"role": "assistant", "content": "Yes."}
    assert "Be quick." in prompt_of(puppet, USER, note)
    assert prompt_of(puppet, USER, note, answer, USER) == prompt_of(puppet, USER, answer, USER)


@pytest.mark.parametrize("keep", ["all", {"type": "all"}, {"type": "thinking_turns", "value": 2}])
def test_an_edit_can_keep_earlier_thinking(puppet, keep):
    messages = [
        USER,
        say("assistant", {"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}),
        USER,
    ]
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
    kept = tokens_of(puppet, MESSAGES, messages, context_management=edits)
    assert (
        kept
        == tokens_of(puppet, MESSAGES, messages, preserve_thinking=True)
        > tokens_of(puppet, MESSAGES, messages)
    )


def test_an_edit_that_is_not_made_is_reported(puppet):
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    assert (
        "clear_tool_uses" in puppet.post(MESSAGES, messages=[USER], context_management=edits)["warnings"][0]
    )


def test_a_message_names_the_model_that_was_asked_for(puppet):
    assert puppet.post(MESSAGES, messages=[USER], model="claude-x")["model"] == "claude-x"
    assert (
        list(puppet.stream(MESSAGES, messages=[USER], model="claude-x"))[0]["message"]["model"] == "claude-x"
    )


def test_a_message_tells_a_full_context_from_its_own_limit(puppet):
    body = request(MESSAGES, "x" * 4050, ignore_eos=True)
    assert puppet.post(MESSAGES, **body, max_tokens=2)["stop_reason"] == "max_tokens"
    assert puppet.post(MESSAGES, **body, max_tokens=999)["stop_reason"] == "model_context_window_exceeded"


def test_the_template_gets_the_nearest_effort_that_it_takes(serve, puppet_file):
    server = serve(
        "-m", puppet_file, "-c", 256, "--chat-template", EFFORT_TEMPLATE, "--reasoning-effort", "high"
    )
    assert tokens_of(server, CHAT, [USER]) == 3
    for effort, level in {"minimal": 1, "low": 1, "medium": 2, "high": 3, "xhigh": 3, "max": 3}.items():
        setting, other = {"effort": effort}, {"effort": "medium"}
        update = {"type": "configuration_update", "reasoning": setting}
        assert level == tokens_of(server, CHAT, [USER], reasoning_effort=effort)
        assert level == tokens_of(server, RESPONSES, [USER], reasoning=setting)
        assert level == tokens_of(server, MESSAGES, [USER], output_config=setting)
        assert level == tokens_of(server, RESPONSES, [USER, update], reasoning=other)
        assert level == tokens_of(
            server, MESSAGES, [USER, {"role": "system", "output_config": setting}], output_config=other
        )


def test_an_update_sets_the_answers_format(puppet):
    update = {
        "type": "configuration_update",
        "text": {"format": {"type": "json_schema", "schema": {"const": 7}}},
    }
    assert ask(puppet, RESPONSES, "", input=[USER, update]).content == "7"
