"""What the tests of model files share: asking for probabilities, and expecting a refusal."""

import subprocess
import threading
from contextlib import contextmanager
from functools import cache

from comparison import recorded
from comparison.completion import Client
from comparison.predictions import FLOAT_BOUND, distance
from harness import PATIENCE, QUOLL, Server, environment
from random_models import PRESETS, random_model

FLAGS = ("-c", "1024", "--parallel", "1", "-t", "1")


@cache
def preset(name):
    """Shared between tests, so not to be changed."""
    return random_model(PRESETS[name])


@contextmanager
def client_for(model, *flags):
    with Server("-m", model, *FLAGS, *flags) as server:
        yield Client(server.url)


def predict(model, probe, *flags):
    with client_for(model, *flags) as client:
        return client.predict(probe)


def assert_matches_transformers(model, recording, *flags):
    probe, expected = recorded.load(recording)
    actual = predict(model, probe, *flags)
    assert actual.ids.shape == expected.ids.shape
    measured = distance(expected, actual)
    print(measured)
    assert measured.mean_kl < FLOAT_BOUND


def refusal(model):
    """The one error with which the program ends before listening, or None if it does listen."""
    command = [QUOLL, "-m", model, "--port", "0", *FLAGS]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment(None), **output) as process:
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            lines = []
            for line in process.stdout:
                if "Listening on" in line:
                    return None
                lines.append(line)
            status = process.wait()
        finally:
            watchdog.cancel()
            process.kill()
    log = "".join(lines)
    assert status in (1, 2) and "unexpectedly" not in log and "Sanitizer" not in log, (
        f"status {status}: {log}"
    )
    return lines[-1]


def assert_refused(model, *phrases):
    message = refusal(model)
    assert message, f"{model} was served"
    print(message)
    for phrase in phrases:
        # A test's name is part of its folder's, and must not pass for the cause.
        searched = message if "/" in str(phrase) else message.replace(str(model), "")
        assert str(phrase) in searched
