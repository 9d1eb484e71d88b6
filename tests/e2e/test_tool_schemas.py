"""What a tool's schema and the chat template do to a call, on the three chat APIs."""

import pytest

from chat_apis import APIS, CHAT, ask, call_text, request
from harness import Server

LEVELS = {"anyOf": [{"type": "null"}, {"type": "string", "enum": ["None", "Low"]}]}
TOOLS = {
    "f": {
        "type": "object",
        "properties": {"mode": LEVELS, "rank": {"enum": ["1", "2", 0]}},
        "patternProperties": {"^s_": {"type": "string"}},
        "additionalProperties": False,
    }
}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
QUESTION = {"role": "user", "content": "Hi"}
CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "Done."}


@pytest.fixture(scope="module")
def model(make_puppet):
    return make_puppet({"": call_text("f", mode="None", rank=1, s_id=12)})


@pytest.fixture(scope="module")
def server(model):
    with Server("-m", model, "-c", 2048, "--temp", 0, "--reasoning", "off") as server:
        yield server


@pytest.mark.parametrize("choice", [None, "required"])
@pytest.mark.parametrize("api", APIS)
def test_enum_members_and_key_patterns_type_the_arguments(server, api, choice):
    answer = ask(server, api, "Hi", tools=TOOLS, choice=choice)
    assert answer.calls == [("f", {"mode": "None", "rank": "1", "s_id": "12"})]


def refusal(server, api, body):
    reply = server.send("POST", api, body)
    assert reply.status == 400, reply.body
    return reply.json()["error"]["message"]


def test_a_template_that_would_drop_the_tools_is_named(serve, make_puppet):
    model = make_puppet({"": "Hello."}, CHATML + "{# tools #}")
    server = serve("-m", model, "-c", 512)
    for api in APIS:
        for stream in (False, True):
            message = refusal(server, api, request(api, "Hi", tools=TOOLS, stream=stream))
            assert f"has tools, which the chat template in {model}" in message
        server.post(api, **request(api, "Hi", max_tokens=1))


@pytest.mark.parametrize(
    "template, lost",
    [
        (CHATML, "earlier tool calls"),
        ("{% for m in messages if m.role != 'tool' %}{{ m | tojson }}{% endfor %}", "tool results"),
    ],
)
def test_a_template_that_would_drop_a_part_of_the_history_is_refused(serve, model, template, lost):
    server = serve("-m", model, "-c", 512, "--chat-template", template)
    assert lost in refusal(server, CHAT, {"messages": [QUESTION, CALL, RESULT]})
