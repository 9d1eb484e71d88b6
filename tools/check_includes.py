#!/usr/bin/env python3
"""Fail if a folder of src/ includes from one that CMakeLists.txt adds after it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def wrong_includes(root: Path) -> Iterator[str]:
    order = re.findall(r"add_subdirectory\(src/(\w+)\)", (root / "CMakeLists.txt").read_text())
    for path in sorted((root / "src").rglob("*")):
        if path.suffix not in (".cc", ".h", ".inl"):
            continue
        name = path.relative_to(root)
        folder = name.parts[1]
        allowed = order[: order.index(folder) + 1] if folder in order else []
        for included in re.findall(r'^#include "([^"]+)"', path.read_text(), re.MULTILINE):
            if included.split("/")[0] not in allowed or ".." in included:
                yield f"{name} includes {included}, but may include only from: {', '.join(allowed)}"


def main() -> None:
    faults = list(wrong_includes(Path(__file__).resolve().parents[1]))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
