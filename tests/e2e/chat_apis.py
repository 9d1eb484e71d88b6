"""Asks the same of the chat APIs, and reads each one's reply, streamed or not, into one form.

The readers check a stream's order as strictly as any client does.
"""

import json
from dataclasses import dataclass, field

import pytest

from harness import SHARED

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
APIS = [CHAT, RESPONSES, MESSAGES]
OLLAMA = "/api/chat"  # which has no parts, no kinds of tool and no route that counts tokens
ALL_APIS = [*APIS, OLLAMA]
COUNTERS = {
    CHAT: CHAT + "/input_tokens",
    RESPONSES: RESPONSES + "/input_tokens",
    MESSAGES: MESSAGES + "/count_tokens",
}


def stock_template(version="3.6"):
    path = SHARED / f"data/qwen{version}-chat-template.jinja"
    if not path.exists():
        pytest.skip("the stock template is absent")
    return path


def call_text(name, **arguments):
    """A call as the model writes it."""
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


@dataclass
class Answer:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)
    ending: str = "stop"  # or "tool_calls" or "length"


def request(api, text, /, tools=None, choice=None, **fields):
    """`tools` maps names to schemas. `choice` is none, required or a function's name."""
    strict = {"strict": True} if fields.pop("strict", False) else {}
    tools = [{"name": name, "parameters": schema, **strict} for name, schema in (tools or {}).items()]
    body = {"input": text} if api == RESPONSES else {"messages": [{"role": "user", "content": text}]}
    if api == OLLAMA:
        body |= {"stream": False, "options": {"num_predict": fields.pop("max_tokens", None)}}
    if api in (CHAT, OLLAMA):
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
        named = {"type": "function", "function": {"name": choice}}
    elif api == RESPONSES:
        body["tools"] = [{"type": "function", **tool} for tool in tools]
        body["max_output_tokens"] = fields.pop("max_tokens", None)
        named = {"type": "function", "name": choice}
    else:
        body["tools"] = [
            {"name": tool["name"], "input_schema": tool["parameters"], **strict} for tool in tools
        ]
        named = {"type": "tool", "name": choice}
    modes = {"none": {"type": "none"}, "required": {"type": "any"}} if api == MESSAGES else {}
    if choice:
        body["tool_choice"] = modes.get(choice, choice) if choice in ("none", "required") else named
    return body | fields


def read_chat(reply):
    (choice,) = reply["choices"]
    message, calls = choice["message"], choice["message"].get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls)
    calls = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
    return Answer(
        message.get("reasoning_content", ""), message["content"] or "", calls, choice["finish_reason"]
    )


def join_chat(events):
    *chunks, last, done = events
    assert done == "[DONE]" and chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    message = {"reasoning_content": "", "content": "", "tool_calls": []}
    for chunk in chunks:
        (choice,) = chunk["choices"]
        assert choice["finish_reason"] is None
        for key in ("reasoning_content", "content"):
            message[key] += choice["delta"].get(key) or ""
        for call in choice["delta"].get("tool_calls", []):
            if call["index"] == len(message["tool_calls"]):
                assert call["id"] and call["type"] == "function" and call["function"]["name"]
                message["tool_calls"].append(call)
            else:
                assert call.keys() == {"index", "function"} and call["function"].keys() == {"arguments"}
                message["tool_calls"][call["index"]]["function"]["arguments"] += call["function"]["arguments"]
    return {"choices": [{"message": message, "finish_reason": last["choices"][0]["finish_reason"]}]}


def read_response(reply):
    answer = Answer()
    for item in reply["output"]:
        if item["type"] == "function_call":
            answer.calls.append((item["name"], json.loads(item["arguments"])))
        elif item["type"] == "reasoning":
            answer.reasoning += item["content"][0]["text"]
        else:
            answer.content += item["content"][0]["text"]
    endings = {"incomplete": "length", "completed": "tool_calls" if answer.calls else "stop"}
    answer.ending = endings[reply["status"]]
    return answer


def join_response(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    items, item_id, text = [], None, ""
    for event in events:
        assert (
            event.get("output_index", len(items)) == len(items) and event.get("item_id", item_id) == item_id
        )
        if event["type"] == "response.output_item.added":
            item_id, text = event["item"]["id"], ""
        elif event["type"].endswith(".delta"):
            text += event["delta"]
        elif event["type"] == "response.output_item.done":
            item = event["item"]
            assert text == (item["content"][0]["text"] if "content" in item else item["arguments"])
            items.append(item)
    response = events[-1]["response"]
    assert events[-1]["type"] == "response." + response["status"] and response["output"] == items
    return response


def read_message(reply):
    blocks = reply["content"]
    assert all(block["signature"] for block in blocks if block["type"] == "thinking")
    endings = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
    endings["model_context_window_exceeded"] = "length"
    return Answer(
        "".join(block.get("thinking", "") for block in blocks),
        "".join(block.get("text", "") for block in blocks),
        [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        endings[reply["stop_reason"]],
    )


def join_message(events):
    start, *middle, delta, stop = (event for event in events if event["type"] != "ping")
    assert [event["type"] for event in (start, delta, stop)] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    blocks, block = [], None
    for event in middle:
        assert event["index"] == len(blocks) and (block is None) == (event["type"] == "content_block_start")
        if event["type"] == "content_block_start":
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            (key,) = event["delta"].keys() - {"type"}
            block[key] = block.get(key, "") + event["delta"][key]
        else:
            if block["type"] == "tool_use":
                block["input"] = json.loads(block.pop("partial_json"))
            blocks, block = [*blocks, block], None
    assert block is None
    return start["message"] | delta["delta"] | {"content": blocks}


def read_ollama(reply):
    message, calls = reply["message"], reply["message"].get("tool_calls", [])
    assert reply["done"] and len({call["id"] for call in calls}) == len(calls)
    assert [call["function"]["index"] for call in calls] == list(range(len(calls)))
    ending = {"stop": "tool_calls" if calls else "stop", "length": "length"}[reply["done_reason"]]
    calls = [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
    return Answer(message.get("thinking", ""), message["content"], calls, ending)


def join_ollama(lines):
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    assert all(line["model"] and line["created_at"] for line in lines)
    parts = [line["message"] for line in lines]
    assert {part["role"] for part in parts} == {"assistant"}
    message = {
        "thinking": "".join(part.get("thinking", "") for part in parts),
        "content": "".join(part["content"] for part in parts),
        "tool_calls": [call for part in parts for call in part.get("tool_calls", [])],
    }
    return lines[-1] | {"message": message}


def error_message(reply):
    error = reply.json()["error"]
    return error if isinstance(error, str) else error["message"]


READERS = {
    OLLAMA: (read_ollama, join_ollama),
    CHAT: (read_chat, join_chat),
    RESPONSES: (read_response, join_response),
    MESSAGES: (read_message, join_message),
}


def ask(server, api, text, /, **fields):
    """The answer, which must be the same streamed and not."""
    read, join = READERS[api]
    body = request(api, text, **fields)
    answer = read(server.post(api, **body))
    assert read(join(list(server.stream(api, **body)))) == answer
    return answer


def prompt_of(server, *messages, **fields):
    return server.post("/apply-template", messages=list(messages), **fields)["prompt"]


def usage_of(server, path, body):
    """The tokens of the prompt, and how many of them were cached."""
    usage = server.post(path, **body | {"stream": False, "n_predict": 1})["usage"]
    if path == CHAT:
        return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
    if path == RESPONSES:
        return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]
    return usage["input_tokens"] + usage["cache_read_input_tokens"], usage["cache_read_input_tokens"]
