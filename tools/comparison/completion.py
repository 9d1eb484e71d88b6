"""Asks Quoll or llama-server for probabilities, through /completion."""

import json
import os
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from loopback import DIRECT, free_port, is_healthy

from .predictions import Predictions, Probe
from .programs import ComparisonError, failure


@dataclass(frozen=True)
class Client:
    url: str
    extra_fields: dict[str, Any] = field(default_factory=dict)  # sent with each completion

    def post(self, route: str, body: dict[str, Any]) -> Any:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + route, json.dumps(body).encode(), headers)
        try:
            with DIRECT.open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise ComparisonError(f"{route} answered {error.code}: {error.read().decode()}") from error

    def tokenize(self, text: str) -> list[int]:
        return self.post("/tokenize", {"content": text})["tokens"]

    def _steps(self, prompt: list[int], count: int, top: int) -> list[Any]:
        body = {"prompt": prompt, "n_predict": count, "n_probs": top, "temperature": 0, "cache_prompt": True}
        return self.post("/completion", body | self.extra_fields)["completion_probabilities"]

    def predict(self, probe: Probe) -> Predictions:
        return predictions_of([self._steps(probe.tokens[:n], 1, probe.top)[0] for n in probe.lengths])

    def generate(self, prompt: list[int], count: int, top: int) -> Predictions:
        """The distribution at each step of one greedy reply."""
        return predictions_of(self._steps(prompt, count, top))


def predictions_of(steps: list[Any]) -> Predictions:
    ids = [[token["id"] for token in step["top_logprobs"]] for step in steps]
    logprobs = [[token["logprob"] for token in step["top_logprobs"]] for step in steps]
    return Predictions(np.array(ids), np.array(logprobs, np.float64))  # JSON's null becomes NaN


@contextmanager
def serving(program: Path, model: Path, *flags: str) -> Iterator[str]:
    """Runs a server with llama-server's flags until the block ends, and gives its URL."""
    port = free_port()
    command = [str(program), "-m", str(model), "--host", "127.0.0.1", "--port", str(port), "--parallel", "1"]
    client = Client(f"http://127.0.0.1:{port}")
    # Both servers take flags from variables too, and the user's own must not change the comparison.
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("LLAMA_ARG_", "LLAMA_API_"))
    }
    env["QUOLL_CACHE_DISK"] = "0"  # leaves the user's prompt cache alone
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [*command, *flags], env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            while not is_healthy(client.url):
                if process.poll() is not None:
                    raise failure(program, f"did not load {model}", Path(log.name).read_bytes())
                time.sleep(0.02)
            yield client.url
        except OSError as error:
            raise failure(program, f"stopped answering ({error})", Path(log.name).read_bytes()) from error
        finally:
            process.kill()
            process.wait()
