"""Runs quoll-measure as a user would, in a folder outside the checkout."""

import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

from harness import PATIENCE, ROOT, environment

# Turns small enough for a depth of 1K.
SMALL_TURNS = ("--repeats", 2, "--turn-tokens", 128, "--reply-tokens", 16)
MOCK_COMMAND = (sys.executable, Path(__file__).with_name("mock_chat.py"))


def start(folder, *arguments, env=None):
    paths = [ROOT / "python", *filter(None, [(env or {}).get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-m", "quoll_measure", *map(str, arguments)],
        cwd=folder,
        env=environment((env or {}) | {"PYTHONPATH": os.pathsep.join(map(str, paths))}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def finish(process, status=0):
    """Standard output and then standard error, as one line, so that wrapping does not matter."""
    try:
        output, log = process.communicate(timeout=PATIENCE)
    finally:
        process.terminate()
    assert process.returncode == status and "Traceback" not in log, output + log
    return " ".join(f"{output} {log}".split())


def measure(folder, *arguments, status=0, env=None):
    return finish(start(folder, *arguments, env=env), status)


def result(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


class Page(HTMLParser):
    """The elements and the text of a report."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data
