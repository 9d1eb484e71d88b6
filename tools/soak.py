#!/usr/bin/env python3
"""Send a server many mixed requests at once, with disconnects and bad input, and judge how it held up.

It fails on any 5xx, on memory past the plan, and on a log-probability that differs from that of a second
server, which has no cache and takes one request at a time.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from random_models import PRESETS, random_model, small_vocabulary, to_gguf
from random_models.vocabulary import WORDS

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
CHAT = "/v1/chat/completions"
CONTEXT = 2048  # shared by the requests in progress, and too small for four long ones
UNITS = {"bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "maxLength": 8}}, "required": ["path"]}
TOOL = {"name": "read", "description": "Read a file."}


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    planned_bytes: float

    def send(self, path: str, body: bytes) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        return connection

    def ask(self, path: str, body: bytes) -> tuple[int, list[Json]]:
        """The status, and the reply or its events."""
        with closing(self.send(path, body)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        if response.headers["Content-Type"] != "text/event-stream":
            return response.status, [json.loads(text)]
        return response.status, [
            json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")
        ]

    def metrics(self) -> dict[str, float]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return {name: float(value) for name, value in re.findall(r"^\w+:(\w+) (\S+)$", text, re.MULTILINE)}

    def resident_bytes(self, peak: bool = False) -> int:
        """Only Linux keeps the peak; elsewhere this is always the present size."""
        status = Path(f"/proc/{self.process.pid}/status")
        if status.exists():
            return 1024 * int(status.read_text().partition("VmHWM:" if peak else "VmRSS:")[2].split()[0])
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)]))


@contextmanager
def serving(command: list[object], log: Path) -> Iterator[Server]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    with log.open("wb") as file:
        process = subprocess.Popen([*map(str, command), "--port", "0"], stderr=file, env=environment)
    try:
        while not (port := re.search(r"Listening on \S+:(\d+)\n", log.read_text())):
            if process.poll() is not None:
                sys.exit(f"The server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        plan = re.findall(r"Memory: at most ([\d.]+) (\w+)", log.read_text())[0]
        yield Server(process, int(port[1]), float(plan[0]) * UNITS[plan[1]])
    finally:
        process.terminate()
        if process.wait(120) != 0:
            sys.exit(f"The server ended with status {process.returncode}:\n{log.read_text()[-2000:]}")


def words(random: Random, most: int) -> str:
    return " ".join(
        random.choices([*WORDS.replace("Ġ", "").split(), "é", "字", "<|im_end|>"], k=random.randint(1, most))
    )


@dataclass
class Conversation:
    system: str
    tools: bool
    turns: list[str]  # the user's and the assistant's in turn

    def messages(self) -> list[Json]:
        return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(self.turns)]


def reply_length(random: Random) -> int:
    """Now and then long enough to outgrow the pages that the request started with, and so to preempt."""
    return random.randint(100, 300) if random.random() < 0.1 else random.randint(1, 24)


def chat_request(random: Random, conversation: Conversation) -> Json:
    request: Json = {
        "messages": [{"role": "system", "content": conversation.system}, *conversation.messages()],
        "max_tokens": reply_length(random),
        "chat_template_kwargs": {"enable_thinking": random.random() < 0.3},
        "temperature": random.choice([0, 0, 0.8]),
        "seed": random.randrange(1000),
        "presence_penalty": random.choice([0, 0, 1.5]),
        "logprobs": True,
        "top_logprobs": 3,
    }
    if conversation.tools:
        request["tools"] = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
        request["tool_choice"] = random.choice(["auto", "auto", "required"])
    elif random.random() < 0.2:
        request["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    return request


def responses_request(random: Random, conversation: Conversation) -> Json:
    return {
        "instructions": conversation.system,
        "input": conversation.messages(),
        "max_output_tokens": reply_length(random),
        "tools": [TOOL | {"type": "function", "parameters": SCHEMA}] * conversation.tools,
    }


def messages_request(random: Random, conversation: Conversation) -> Json:
    return {
        "system": conversation.system,
        "messages": conversation.messages(),
        "max_tokens": reply_length(random),
        "tools": [TOOL | {"input_schema": SCHEMA}] * conversation.tools,
    }


APIS = {CHAT: chat_request, "/v1/responses": responses_request, "/v1/messages": messages_request}


def spoiled(random: Random, request: Json) -> bytes:
    """Cut short, with a stray byte, too long, or with any one value replaced by something else."""
    body = json.dumps(request).encode()
    at, kind = random.randrange(len(body)), random.randrange(8)
    if kind < 3:
        return [
            body[:at],
            body[:at] + b"\xc4" + body[at:],
            body.replace(b'"content": "', b'"content": "' + b"7" * CONTEXT),
        ][kind]
    parent: Any = json.loads(body)
    copy = parent
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or not parent[key] or random.random() < 0.3:
            break
        parent = parent[key]
    # No value lifts the limit on the reply, which a random model would fill the context with.
    values = [[], {}, "", "x", [[]], {"type": 1}] + [None, True, -1, 1e300] * (
        not str(key).startswith("max_")
    )
    parent[key] = random.choice(values)
    return json.dumps(copy).encode()


def log_probabilities(events: list[Json]) -> list[Json]:
    choices = [choice for event in events for choice in event.get("choices", [])]
    return [entry for choice in choices for entry in (choice.get("logprobs") or {}).get("content", [])]


@dataclass
class Record:
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    replies: list[tuple[Json, list[Json]]] = field(default_factory=list)
    resident: list[int] = field(default_factory=list)


def next_conversation(random: Random, kept: list[Conversation], systems: list[str]) -> Conversation:
    """As agents do: mostly one more turn, sometimes an edit, a repeat or a new task."""
    if not kept or random.random() < 0.15:
        kept[:] = [
            *kept[-2:],
            Conversation(random.choice(systems), random.random() < 0.3, [words(random, 30)]),
        ]
        return kept[-1]
    conversation, step = random.choice(kept), random.random()
    if step < 0.7 and len(conversation.turns) < 16:
        conversation.turns += [words(random, 10), words(random, 30)]
    elif step < 0.9:
        conversation.turns[random.randrange(0, len(conversation.turns), 2) :] = [words(random, 30)]
    return conversation


def run_client(server: Server, random: Random, requests: int, systems: list[str]) -> Record:
    record = Record()
    kept: list[Conversation] = []
    for _ in range(requests):
        path = random.choice([CHAT, *APIS])
        request = APIS[path](random, next_conversation(random, kept, systems))
        request |= {"model": "any", "stream": random.random() < 0.5}
        kind = random.choices(["whole", "disconnected", "spoiled"], [8, 1, 1])[0]
        body = spoiled(random, request) if kind == "spoiled" else json.dumps(request).encode()
        record.counts.update([kind, path])
        record.resident.append(server.resident_bytes())
        if kind == "disconnected":
            with closing(server.send(path, body)):
                time.sleep(random.random() * 0.1)
            continue
        status, events = server.ask(path, body)
        record.counts[f"status {status}"] += 1
        failed = any(
            event.get("error") or event.get("type") in ("error", "response.failed") for event in events
        )
        if (status, failed) != (200, False) and (kind, status) != ("spoiled", 400):
            record.faults.append(f"{path} gave {status} {events[-1]} for {body[-300:]!r}")
        elif (kind, path) == ("whole", CHAT):
            record.replies.append((request, log_probabilities(events)))
    return record


def soak(server: Server, clients: int, requests: int, seed: int) -> Record:
    systems = [words(Random(f"{seed} system {i}"), 200) for i in range(6)]
    shares = [len(range(client, requests, clients)) for client in range(clients)]
    total = Record()
    with ThreadPoolExecutor(clients) as pool:
        runs = [
            pool.submit(run_client, server, Random(f"{seed} {i}"), n, systems) for i, n in enumerate(shares)
        ]
        for record in (run.result() for run in runs):
            total.counts += record.counts
            total.faults += record.faults
            total.replies += record.replies
            total.resident = [
                max(pair) for pair in zip(record.resident, total.resident or record.resident, strict=False)
            ]
    deadline = time.monotonic() + 30
    while server.metrics()["requests_processing"] and time.monotonic() < deadline:
        time.sleep(0.1)
    if server.metrics()["requests_processing"]:
        total.faults.append("Work goes on although every client has left.")
    return total


def compare(cold: Server, record: Record) -> int:
    """Returns the number of tokens compared."""
    for request, warm in record.replies:
        _, events = cold.ask(CHAT, json.dumps(request | {"stream": False}).encode())
        if not warm or log_probabilities(events) != warm:
            record.faults.append(f"The log-probabilities differ from the cold run's for {request}")
    return sum(len(warm) for _, warm in record.replies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quoll", type=Path, default=ROOT / "build/release/quoll")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--threads", type=int, default=-1, help="of the server")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = random_model(PRESETS["moe3"], small_vocabulary(template=None))
        command = [args.quoll, "-m", to_gguf(model, "Q8_0").write(folder / "model.gguf")]
        command += ["-c", CONTEXT, "-t", args.threads, "--cache-dir", folder / "prompts"]
        started = time.monotonic()
        # Both tiers are small, so that they fill and evict.
        with serving([*command, "--cache-ram", "32M", "--cache-disk", "128M"], folder / "warm.log") as warm:
            record = soak(warm, args.clients, args.requests, args.seed)
            metrics = warm.metrics()
            peak = max(warm.resident_bytes(peak=True), *record.resident)
        seconds = time.monotonic() - started
        with serving(
            [*command, "--no-cache-prompt", "--cache-disk", 0, "-np", 1], folder / "cold.log"
        ) as cold:
            tokens = compare(cold, record)

    if peak > warm.planned_bytes:
        record.faults.append("The server took more memory than it planned.")
    if args.requests >= 1000 and args.clients >= 4 and metrics["preemptions_total"] == 0:
        record.faults.append("No request was preempted, so the run did not test that.")
    quarters = [record.resident[(len(record.resident) - 1) * i // 4] / 1e6 for i in range(1, 5)]
    print(f"{args.requests} requests from {args.clients} clients in {seconds:.0f} s")
    print(", ".join(f"{name}: {count}" for name, count in sorted(record.counts.items())))
    shown = ("prompt_tokens", "prompt_tokens_cached", "preemptions", "cache_disk_reads", "cache_disk_writes")
    print(", ".join(f"{name}: {metrics[name + '_total']:.0f}" for name in shown))
    print(f"Memory: a peak of {peak / 1e6:.0f} MB, of {warm.planned_bytes / 1e6:.0f} MB planned")
    print("After each quarter of the run: " + ", ".join(f"{size:.0f} MB" for size in quarters))
    print(f"Compared with a cold run: {len(record.replies)} replies, {tokens} tokens")
    for fault in record.faults[:10]:
        print(f"Fault: {fault[:3000]}")
    sys.exit(f"{len(record.faults)} faults" if record.faults else None)


if __name__ == "__main__":
    main()
