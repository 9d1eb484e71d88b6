"""Grammars, JSON schemas and forced calls, on a model that is made to babble."""

import json
import random
import re

import jsonschema
import pytest

from harness import Server

CHAT = "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]
THINK = {"chat_template_kwargs": {"enable_thinking": True}}


def babble(seed):
    """Any token is about as likely as another, but for those that bring a value to its end."""
    ending = [[text, 4000] for text in '"]}'] + [["<|im_end|>", 4000]]
    return {
        "temperature": 1000,
        "top_k": 0,
        "top_p": 1,
        "seed": seed,
        "logit_bias": ending,
        "max_tokens": 1500,
    }


def choice(server, **fields):
    return server.post(CHAT, **({"messages": HI} | fields))["choices"][0]


def error_of(server, **fields):
    reply = server.send("POST", CHAT, {"messages": HI, "stream": True} | fields)
    assert reply.status == 400, reply.body
    return reply.json()["error"]["message"]


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1)

    low = rng.randint(-150, 150)
    length = rng.randint(0, 3)
    leaves = [
        {"type": "string", "minLength": length, "maxLength": length + rng.randint(0, 4)},
        {"type": "string", "pattern": rng.choice([r"^\d{2}-[a-c]{1,3}$", r'^("|\\|é)[^a-z]$', "^x.?$"])},
        {"type": "string", "format": rng.choice(["date", "uuid", "ipv4"])},
        {"type": "integer", "minimum": low, "exclusiveMaximum": low + rng.randint(1, 2000)},
        {"type": "number", "exclusiveMinimum": low / 8, "maximum": low / 8 + rng.choice([0.001, 1, 50])},
        {"type": ["boolean", "null", "number"]},
        {"enum": ['a\n"b', 1.5, None, {"k": [1]}]},
        {"$ref": "#/$defs/list"},
    ]
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(leaves)
    names = rng.sample(["a", "ab", "é", 'q"', "", "long name"], 3)
    return rng.choice(
        [
            lambda: {"type": "array", "items": child(), "minItems": length // 2, "maxItems": 3},
            lambda: {"type": "array", "prefixItems": [child(), child()], "items": False, "minItems": 1},
            lambda: {"anyOf": [child(), child()]},
            lambda: {
                "type": "object",
                "properties": {name: child() for name in names},
                "required": names[:length],
                "additionalProperties": rng.choice([False, {"type": "null"}]),
            },
            lambda: {"allOf": [{"properties": {name: child()}, "required": [name]} for name in names[:2]]},
        ]
    )()


LIST = {"type": ["object", "null"], "properties": {"next": {"$ref": "#/$defs/list"}}, "required": ["next"]}


def test_whatever_is_sampled_under_a_random_schema_validates(puppet):
    for seed in range(40):
        schema = random_schema(random.Random(seed), 2) | {"$defs": {"list": LIST}}
        # With and without a top-k, since the grammar is then consulted in different ways.
        fields = babble(seed) | {"top_k": 60 * (seed % 2)}
        fields["logit_bias"] += [[",", 0], ["n", 4000]]
        answer = choice(puppet, response_format=schema_format(schema), **fields)
        assert answer["finish_reason"] == "stop", schema
        value = json.loads(answer["message"]["content"])
        jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())


def test_json_object_gives_an_object(puppet):
    answer = choice(puppet, response_format={"type": "json_object"}, **babble(1))
    assert isinstance(json.loads(answer["message"]["content"]), dict)


def test_a_grammar_holds_on_the_native_route(puppet):
    for seed in range(5):
        reply = puppet.post(
            "/completion", prompt="x", grammar='root ::= [α-ω]{3} "=" [0-9]{1,4}', **babble(seed)
        )
        assert re.fullmatch("[α-ω]{3}=[0-9]{1,4}", reply["content"])


def test_the_constraint_starts_after_the_thinking(puppet):
    zebra = [{"role": "user", "content": "Zebra"}]
    message = choice(puppet, messages=zebra, json_schema={"const": {"legs": 4}}, **THINK)["message"]
    assert (message["reasoning_content"], message["content"]) == ("It is a horse?\nNo.", '{"legs":4}')


def test_a_keyword_that_is_not_enforced_is_reported_to_the_client_and_the_log(puppet):
    schema = {"type": "integer", "multipleOf": 7}
    warning = 'The schema keyword "multipleOf" is not enforced at #/multipleOf.'
    assert puppet.post(CHAT, messages=HI, json_schema=schema)["warnings"] == [warning]
    events = list(puppet.stream(CHAT, messages=HI, json_schema=schema))
    assert [event["warnings"] for event in events[:-1] if "warnings" in event] == [[warning]]
    assert warning in puppet.log


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"grammar": 'root ::= root "a" | "b"'}, "left-recursive"),
        ({"grammar": 'root ::= "a'}, "line 1, column 12"),
        ({"grammar": 'root ::= "a"', "json_schema": {}}, '"grammar" must be left out'),
        ({"json_schema": {"$ref": "#/nowhere"}}, "#/$ref"),
        ({"json_schema": "a string"}, "must be an object"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    ],
)
def test_a_wrong_constraint_is_refused_before_the_stream_starts(puppet, fields, cause):
    assert cause in error_of(puppet, **fields)


def test_a_grammar_that_takes_too_much_work_fails_its_own_request_only(puppet):
    fields = {"prompt": "x", "grammar": 'root ::= (("a"{1,9999}){1,9999}){1,9999}', "ignore_eos": True}
    reply = puppet.send("POST", "/completion", fields)
    assert reply.status == 400 and "too ambiguous" in reply.json()["error"]["message"]
    assert choice(puppet)["message"]["content"] == "Hello there, friend."


def test_a_schema_from_a_file_is_the_default_for_requests(serve, puppet_file, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text('{\r\n  "const": "é"\r\n}\r\n', encoding="utf-8-sig")
    server = serve("-m", puppet_file, "-c", 512, "--reasoning", "off", "-jf", path)
    assert choice(server)["message"]["content"] == '"é"'
    assert choice(server, grammar='root ::= "own"')["message"]["content"] == "own"


AWKWARD = [
    tool("ping", {"type": "object", "properties": {}}),
    tool("note", {"properties": {"text": {"type": "string", "maxLength": 1_000_000}}}),
    tool("dial", {"properties": {"number": {"type": "string", "pattern": r"^\d+$"}}, "required": ["number"]}),
    tool(
        "walk",
        {"properties": {"from": {"$ref": "#/$defs/list"}}, "required": ["from"], "$defs": {"list": LIST}},
    ),
    tool(
        "pick",
        {
            "properties": {
                "count": {"type": "integer", "minimum": 1, "maximum": 9007199254740991},
                "mode": {"enum": ["fast", "very slow"]},
                "label": {"type": "string", "minLength": 2, "maxLength": 6},
                "on": {"type": "boolean"},
            },
            "required": ["mode", "count", "label", "on"],
            "additionalProperties": False,
        },
    ),
]


@pytest.fixture(scope="module")
def terse(make_puppet):
    """Its template names only one tool, so that a hundred of them cost no prefill."""
    template = "{{ messages[0].content }} {{ tools[0].function.name }}<think>\n\n</think>\n\n"
    with Server("-m", make_puppet({"": "No call."}, template), "-c", 2048) as server:
        yield server


def forced_calls(server, seed, **fields):
    fields = babble(seed) | fields
    fields["logit_bias"] += [["\n", 4000], ["n", 4000]]
    answer = choice(server, **fields)
    assert answer["finish_reason"] == "tool_calls" and not answer["message"]["content"]
    calls = [call["function"] for call in answer["message"]["tool_calls"]]
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


@pytest.mark.parametrize("wanted", [AWKWARD[0], *AWKWARD[2:]], ids=lambda wanted: wanted["function"]["name"])
def test_a_named_function_is_called_with_arguments_that_fit(terse, wanted):
    function = wanted["function"]
    for seed in range(3):
        named = {"type": "function", "function": {"name": function["name"]}}
        [(name, arguments)] = forced_calls(terse, seed, tools=AWKWARD, tool_choice=named)
        assert name == function["name"]
        jsonschema.validate(arguments, function["parameters"])


def test_a_required_call_is_one_of_a_hundred_awkward_functions(terse):
    many = [
        tool(f"f{i}", AWKWARD[4]["function"]["parameters"] | {"description": "x" * 1800}) for i in range(95)
    ]
    schemas = {entry["function"]["name"]: entry["function"]["parameters"] for entry in AWKWARD + many}
    for seed in range(2):
        fields = {"tools": AWKWARD + many, "tool_choice": "required", "parallel_tool_calls": False}
        # Not "note": babble never finds the end of free text.
        [(name, arguments)] = forced_calls(terse, seed, logit_bias=[["f", 30000]], **fields)
        jsonschema.validate(arguments, schemas[name])


def test_a_schema_leaves_the_model_free_to_call_a_tool(serve, make_puppet):
    call = "<tool_call>\n<function=note>\n<parameter=text>\n  <b>x</b>\n\n</parameter>\n"
    call += "</function>\n</tool_call>"
    server = serve("-m", make_puppet({"": "No call.", "Zebra": call}), "-c", 4096, "--reasoning", "off")
    fields = {"tools": AWKWARD[:2], "response_format": schema_format({"const": 1}), "temperature": 0}
    [made] = choice(server, messages=[{"role": "user", "content": "Zebra"}], **fields)["message"][
        "tool_calls"
    ]
    assert json.loads(made["function"]["arguments"]) == {"text": "  <b>x</b>\n"}
    assert choice(server, logit_bias=[["1", 1000]], **fields)["message"]["content"] == "1"
