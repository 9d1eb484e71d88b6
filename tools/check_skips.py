#!/usr/bin/env python3
"""List the tests that were skipped, with their reasons, from the JUnit reports of CTest and pytest.

With --allowed, the exit status is 1 if that file does not list one of them.
"""

import argparse
import re
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree


@dataclass(frozen=True, order=True)
class Skip:
    test: str
    reason: str


def skips_in(report: Path) -> list[Skip]:
    skips = []
    for case in ElementTree.parse(report).iter("testcase"):
        name, group, skipped = case.get("name", ""), case.get("classname"), case.find("skipped")
        if skipped is None and case.get("status") not in ("notrun", "disabled"):
            continue
        reason = "disabled" if skipped is None else skipped.get("message", "")
        # CTest has GoogleTest's reason only in the output, and repeats the name as the class.
        if printed := re.search(r": Skipped\n(.+)", case.findtext("system-out", "")):
            reason = printed[1]
        skips.append(Skip(name if group in (name, "", None) else f"{group}::{name}", reason))
    return skips


def read_allowed(file: Path) -> list[Skip]:
    """Each line is a pattern for the test's name, " | ", and the reason that the test gives."""
    lines = [line for line in file.read_text().splitlines() if line.strip() and not line.startswith("#")]
    for line in lines:
        if " | " not in line:
            sys.exit(f"{file} has a line without a reason: {line}. Write it as TEST | REASON.")
    return [Skip(*map(str.strip, line.split(" | ", 1))) for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT")
    parser.add_argument("--allowed", type=Path, metavar="FILE", help="the skips that are expected")
    args = parser.parse_args()
    try:
        skips = sorted({skip for report in args.reports for skip in skips_in(report)})
    except (OSError, ElementTree.ParseError) as error:
        sys.exit(f"A report cannot be read ({error}). Run ./check again.")

    if args.allowed:
        allowed = read_allowed(args.allowed)
        skips = [
            skip
            for skip in skips
            if not any(fnmatchcase(skip.test, one.test) and skip.reason == one.reason for one in allowed)
        ]
    print(f"Tests that did not run{f' and that {args.allowed} lacks' if args.allowed else ''}: {len(skips)}")
    for skip in skips:
        print(f"  {skip.test} | {skip.reason}")
    if args.allowed and skips:
        sys.exit("Supply what they need, or list them there if they cannot run on such a machine.")


if __name__ == "__main__":
    main()
