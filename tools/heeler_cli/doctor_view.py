"""Prints `doctor`'s checks."""

from collections import Counter
from collections.abc import Sequence

from heeler.engine.ports import Json
from heeler_cli.options import DONE, FAILED
from heeler_cli.output import Part, Styled, columns, counted, print_json, say

_COLORS = {"ok": "green", "warning": "yellow", "unknown": "cyan", "problem": "red"}


def report(checks: Sequence[Json], *, as_json: bool) -> int:
    counts = Counter(check["result"] for check in checks)
    if as_json:
        print_json({"checks": checks})
    else:
        rows: list[list[Part]] = []
        for check in checks:
            rows.append([Styled(check["result"], _COLORS[check["result"]]), check["name"], check["detail"]])
            if check["cure"]:
                rows.append(["", "", Styled(check["cure"], bold=True)])
        for line in columns(rows):
            say(*line)
        found = f"{counted(counts['problem'], 'problem')}, {counted(counts['warning'], 'warning')}"
        say()
        say(Styled(f"{found}, {counts['unknown']} unknown.", bold=True))
    return FAILED if counts["problem"] else DONE
