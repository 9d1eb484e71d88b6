#!/usr/bin/env python3
"""Fail if a folder of src/ includes from one that is not below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. Folders on one line know nothing of each other. A subfolder that is not listed counts
# as part of its parent.
LAYERS = [
    "base",
    "formats hub media server/http",
    "kernels text",
    "backend grammar",
    "backend/ggml model",
    "chat plan sampling",
    "engine",
    "server",
    "cli",
]
LEVELS = {folder: level for level, line in enumerate(LAYERS) for folder in line.split()}


def folder_of(path: str) -> str | None:
    return next((str(parent) for parent in Path(path).parents if str(parent) in LEVELS), None)


def wrong_includes(root: Path) -> Iterator[str]:
    for path in sorted((root / "src").rglob("*")):
        if path.suffix not in (".cc", ".h", ".inl"):
            continue
        name = path.relative_to(root / "src")
        own = folder_of(str(name))
        for included in re.findall(r'^#include "([^"]+)"', path.read_text(), re.MULTILINE):
            other = None if ".." in included else folder_of(included)
            if own is None or other is None or (other != own and LEVELS[other] >= LEVELS[own]):
                yield f"src/{name} includes {included}, which is not below {own or 'any listed folder'}"


def main() -> None:
    faults = list(wrong_includes(Path(__file__).resolve().parents[1]))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
