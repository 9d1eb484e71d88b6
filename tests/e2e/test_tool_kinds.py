"""Strict, custom, built-in and hosted tools, and tools that come and go within a conversation."""

import json

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from chat_apis import (
    APIS,
    CHAT,
    COUNTERS,
    MESSAGES,
    READERS,
    RESPONSES,
    ask,
    call_text,
    prompt_of,
    request,
    usage_of,
)
from harness import Server

SCRIPT = {
    "": "Hello there, friend.",
    "Aardvark": "Looking.\n\n" + call_text("read", offset="soon"),
    "Badger": call_text("read", path="a.c", offset=3) + "\n\nAnd more.",
    "Camel": '<tool_call>\n{"name": "read", "arguments": {"offset": "soon"}}\n</tool_call>',
    "Dingo": call_text("late", code="007", n=7),
    "Echidna": call_text("patch", input='+ "x"\n'),
    "Ferret": "So.\n\n" + call_text("shell", commands='["ls"]'),
    "Gecko": call_text("apply_patch", type="delete_file", path="a.c"),
    "Heron": call_text("local_shell", type="exec", command='["ls"]', env="{}"),
    "Ibis": call_text("tool_search", query="files"),
    "Jackal": call_text("bash", command="7", restart="false"),
}
READ = {
    "type": "object",
    "properties": {"path": {"const": "a.c"}, "offset": {"enum": [3]}},
    "required": ["path"],
    "additionalProperties": False,
}
LATE = {"type": "object", "properties": {"code": {"type": "string"}, "n": {"type": "integer"}}}
LATE_CALL = ("late", {"code": "007", "n": 7})
USER = {"role": "user", "content": "Dingo, " + "and so on " * 20}


@pytest.fixture(scope="module")
def server(make_puppet):
    with Server("-m", make_puppet(SCRIPT), "-c", 8192, "--temp", 0, "--reasoning", "off") as server:
        yield server


@pytest.mark.parametrize("api", APIS)
def test_a_call_of_a_strict_tool_fits_its_schema_though_none_is_required(server, api):
    fields = {"tools": {"read": READ}, "strict": True, "max_tokens": 200}
    assert ask(server, api, "Aardvark", tools={"read": READ}).calls == [("read", {"offset": "soon"})]
    answer = ask(server, api, "Aardvark", **fields)
    assert (answer.content, answer.calls) == ("Looking.", [("read", {"offset": 3, "path": "a.c"})])
    answer = ask(server, api, "Badger", **fields)
    assert (answer.content, answer.calls) == ("And more.", [("read", {"path": "a.c", "offset": 3})])
    assert ask(server, api, "Hi", **fields).content == "Hello there, friend."


def test_a_strict_call_that_escapes_the_grammar_is_not_delivered(server):
    reply = server.post(CHAT, **request(CHAT, "Camel", {"read": READ}, strict=True))
    assert "tool_calls" not in reply["choices"][0]["message"] and "strict" in reply["warnings"][0]


@pytest.mark.parametrize("streamed_arguments", [False, True])
def test_a_custom_tool_works_in_a_chat_completion(server, streamed_arguments):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "a+b"}}
    tool = {"type": "custom", "custom": {"name": "patch", "format": grammar}}
    body = request(CHAT, "Echidna", stream_tool_arguments=streamed_arguments) | {"tools": [tool]}
    message = ChatCompletion.model_validate(server.post(CHAT, **body)).choices[0].message
    chunks = list(server.stream(CHAT, **body))[:-1]
    (call,) = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])]
    assert (
        call["custom"] == message.tool_calls[0].custom.model_dump() == {"name": "patch", "input": '+ "x"\n'}
    )
    prompt = prompt_of(
        server,
        USER,
        message.model_dump(),
        tools=[tool],
        tool_choice={"type": "custom", "custom": {"name": "patch"}},
    )
    assert "a+b" in prompt and SCRIPT["Echidna"] in prompt


@pytest.mark.parametrize(
    ("cue", "tool", "fields"),
    [
        ("Ferret", {"type": "shell"}, {"action": {"commands": ["ls"]}}),
        ("Gecko", {"type": "apply_patch"}, {"operation": {"type": "delete_file", "path": "a.c"}}),
        ("Heron", {"type": "local_shell"}, {"action": {"type": "exec", "command": ["ls"], "env": {}}}),
        ("Ibis", {"type": "tool_search", "execution": "client"}, {"arguments": {"query": "files"}}),
    ],
)
def test_a_built_in_tool_is_answered_in_its_own_item(server, cue, tool, fields):
    body = {"input": cue, "tools": [tool], "max_output_tokens": 200}
    *events, last = server.stream(RESPONSES, **body, stream_tool_arguments=True)
    assert not [event for event in events if "function_call" in event["type"]]
    for output in (server.post(RESPONSES, **body)["output"], last["response"]["output"]):
        TypeAdapter(list[ResponseOutputItem]).validate_python(output)
        assert output[-1].items() >= (fields | {"type": tool["type"] + "_call"}).items()


def test_anthropics_bash_tool_has_its_schema(server):
    body = request(MESSAGES, "Jackal") | {"tools": [{"type": "bash_20250124", "name": "bash"}]}
    (block,) = server.post(MESSAGES, **body)["content"]
    assert (block["name"], block["input"]) == ("bash", {"command": "7", "restart": False})


@pytest.mark.parametrize(
    ("api", "hosted", "choice"),
    [
        (
            MESSAGES,
            {"type": "web_search_20250305", "name": "web_search"},
            {"type": "tool", "name": "web_search"},
        ),
        (RESPONSES, {"type": "web_search"}, {"type": "web_search_preview"}),
        (RESPONSES, {"type": "mcp", "server_label": "s"}, {"type": "mcp", "server_label": "s", "name": "f"}),
        (RESPONSES, {"type": "web_search"}, {"type": "allowed_tools", "tools": [{"type": "web_search"}]}),
        (RESPONSES, {"type": "shell", "environment": {"type": "container_auto"}}, {"type": "shell"}),
    ],
)
def test_a_hosted_tool_is_refused_when_it_is_alone_or_forced(server, api, hosted, choice):
    body = request(api, "Hi", {"read": READ})
    body["tools"].append(hosted)
    assert "not offered" in server.post(api, **body)["warnings"][0]
    for change in ({"tools": [hosted]}, {"tool_choice": choice}):
        reply = server.send("POST", api, body | change | {"stream": True})
        assert reply.status == 400 and "cannot search the web" in reply.json()["error"]["message"]


ANTHROPIC_LATE = {"name": "late", "input_schema": LATE}
OPENAI_LATE = {"type": "function", "name": "late", "parameters": LATE}
DEFERRED = {"defer_loading": True}
REFERENCE = {"type": "tool_reference", "name": "late"}


def change(kind, tool):
    return {"role": "system", "content": [{"type": kind, "tool": tool}]}


def update(**tools):
    return {"type": "configuration_update", "tools": tools}


def result(*parts):
    return {"role": "user", "content": [{"type": "tool_result", "content": list(parts)}]}


@pytest.mark.parametrize("opening", [{"read": READ}, {}], ids=["beside another", "alone"])
@pytest.mark.parametrize(
    ("api", "declared", "entry"),
    [
        (MESSAGES, [ANTHROPIC_LATE | DEFERRED], result({"type": "tool_reference", "tool_name": "late"})),
        (MESSAGES, [ANTHROPIC_LATE | DEFERRED], change("tool_addition", REFERENCE)),
        (MESSAGES, [], change("tool_addition", {"type": "tool_definition", "definition": ANTHROPIC_LATE})),
        (RESPONSES, [], {"type": "additional_tools", "role": "developer", "tools": [OPENAI_LATE]}),
        (RESPONSES, [], {"type": "tool_search_output", "tools": [OPENAI_LATE | DEFERRED]}),
        (RESPONSES, [], update(replace=[{"definition": OPENAI_LATE}])),
        (
            RESPONSES,
            [OPENAI_LATE | DEFERRED],
            update(add=[{"reference": {"type": "function", "name": "late"}}]),
        ),
    ],
)
def test_a_late_tool_keeps_the_cached_prompt_and_is_read_by_its_schema(server, api, declared, entry, opening):
    key = "input" if api == RESPONSES else "messages"
    first = request(api, "", opening, cache_salt=json.dumps([entry, opening])) | {key: [USER]}
    tokens, _ = usage_of(server, api, first)
    declaring = first | {"tools": first["tools"] + declared}
    assert server.post(COUNTERS[api], **declaring)["input_tokens"] == tokens

    later = declaring | {key: [USER, {"role": "assistant", "content": "Yes."}, entry]}
    more, cached = usage_of(server, api, later)
    assert cached >= tokens - 8 and more > tokens + len(json.dumps(LATE))
    assert READERS[api][0](server.post(api, **later)).calls == [LATE_CALL]


def test_a_tool_is_defined_once_and_calls_are_explained_if_the_template_has_not(server):
    load, tools = change("tool_addition", REFERENCE), [ANTHROPIC_LATE | DEFERRED]
    prompt = prompt_of(server, USER, load, change("tool_removal", REFERENCE), load, tools=tools)
    assert prompt.count('"integer"') == prompt.count("<function=function_name>") == 1
    assert prompt.index("late can no longer be called") < prompt.index("late can be called")
    assert prompt_of(server, load, USER, tools=tools) == prompt_of(server, USER, tools=[ANTHROPIC_LATE])


def test_a_removed_tool_is_no_longer_called_or_chosen(server):
    body = request(MESSAGES, "", {"late": LATE, "read": READ}, max_tokens=200)
    body["messages"] = [USER, change("tool_removal", REFERENCE)]
    choice = {"type": "any", "disable_parallel_tool_use": True}
    assert server.post(MESSAGES, **body, tool_choice=choice)["content"][0]["name"] == "read"
    assert (
        server.send("POST", MESSAGES, body | {"tool_choice": {"type": "tool", "name": "late"}}).status == 400
    )


def test_deferred_tools_are_offered_if_only_a_hosted_search_could_load_them(server):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    reply = server.post(MESSAGES, messages=[USER], tools=[search, ANTHROPIC_LATE | DEFERRED])
    assert READERS[MESSAGES][0](reply).calls == [LATE_CALL] and "from the start" in reply["warnings"][0]


def test_changes_of_tools_cannot_multiply_without_bound(server):
    members = [{"type": "function", "name": f"f{i}"} for i in range(200)]
    space = {"type": "namespace", "name": "n", "description": "x" * 100_000, "tools": members}
    reply = server.send("POST", RESPONSES, {"input": "Hi", "tools": [space]})
    assert reply.status == 400 and "16 MiB" in reply.json()["error"]["message"]
