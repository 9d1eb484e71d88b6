"""Asks Quoll or llama-server for probabilities, through /completion."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import local_server
from quoll_measure.errors import Failure, ServerFailure

from .predictions import Predictions, Probe
from .programs import ComparisonError


@dataclass(frozen=True)
class Client:
    url: str
    extra_fields: dict[str, Any] = field(default_factory=dict)  # sent with each completion

    def post(self, route: str, body: dict[str, Any]) -> Any:
        try:
            return local_server.Server(self.url).post(route, **body)
        except Failure as failure:
            raise ComparisonError(str(failure)) from failure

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
    command = shlex.join([str(program), "-m", str(model), "--parallel", "1", *flags])
    # Both servers take flags from variables too, and the user's own must not change the comparison.
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("LLAMA_ARG_", "LLAMA_API_"))
    }
    try:
        with local_server.serving(command, env) as server:
            try:
                yield server.address
            except ComparisonError as error:  # so that the launcher adds what became of the process
                raise ServerFailure(str(error)) from error
    except Failure as failure:
        raise ComparisonError(f"{program} on {model}: {failure}") from failure
