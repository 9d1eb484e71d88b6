#!/usr/bin/env python3
"""Print what clang-tidy must read to see each of the given files once, with a zero byte after each.

The build compiles several files as one, and so does clang-tidy: their common headers are most of its work.

    tools/tidy_units.py build/release src/a.cc src/b.cc
"""

import json
import re
import sys
from pathlib import Path


def main() -> None:
    left = {Path(name).resolve() for name in sys.argv[2:]}
    units = []
    for command in json.loads((Path(sys.argv[1]) / "compile_commands.json").read_text()):
        unit = Path(command["file"])
        if unit.parent.name == "Unity":
            members = {Path(name).resolve() for name in re.findall(r'#include "(.+)"', unit.read_text())}
            units += [unit] if members & left else []
            left -= members
    print(*units, *sorted(left), sep="\0", end="\0")


if __name__ == "__main__":
    main()
