"""`import`: prints a config of what exists, and adopts existing bindings."""

import sys
from collections.abc import Sequence

from heeler.config.reader import read_config
from heeler.engine.ports import Json
from heeler.errors import Blocked
from heeler.kinds.roles.diff import listed
from heeler_cli.config_file import ConfigFile
from heeler_cli.connection import Connection, Local
from heeler_cli.options import DONE, FAILED
from heeler_cli.output import Styled, counted, note, print_json
from heeler_cli.planning import Manner

_BATCH = 1000  # fits one Lambda event, and one invocation
_MOST_LINES, _MOST_NAMES = 15, 3


async def print_config(connection: Connection, file: ConfigFile | None, manner: Manner) -> int:
    answer = await connection.ask(file, {"ask": "import"})
    if manner.as_json:
        print_json(answer)
    _show(answer, manner)
    return FAILED if answer["unreadable"] else DONE


def _show(imported: Json, manner: Manner) -> None:
    if not manner.as_json:
        sys.stdout.write(imported["config"])
    for section, why in imported["unreadable"].items():
        note(Styled(f"Left out {section}: ", "yellow"), why)
    if imported["problem"]:
        raise Blocked(f"Heeler cannot load this config until it is edited: {imported['problem']}")


async def adopt(connection: Connection, file: ConfigFile | None, manner: Manner) -> int:
    """Only a config or JSON goes to stdout, so that `heeler import --adopt > heeler.yaml` works."""
    if isinstance(connection, Local):
        connection.lock()
    result: Json = {"adopted": 0, "failed": []}
    found = await connection.ask(file, {"ask": "adoptable"})
    if found["bindings"] is None:
        imported = await connection.ask(file, {"ask": "import"})
        _show(imported, manner)
        result["config"], content = imported["config"], imported["config"].encode()
        file = ConfigFile(read_config(content), content)
        found = await connection.ask(file, {"ask": "adoptable"})
    if (bindings := found["bindings"]) is None:
        raise Blocked("Rancher's access could not be imported, so nothing is adopted.")
    if bindings:
        _list([(one["role"], one["subject"]) for one in bindings], manner)
        note("Once Heeler enforces, it deletes each of these when the config stops giving it.")
        manner.confirm(f"Label {counted(len(bindings), 'binding')} as Heeler's?")
    for start in range(0, len(bindings), _BATCH):
        batch = {"bindings": bindings[start : start + _BATCH], "actor": connection.actor}
        done = await connection.ask(file, {"ask": "adopt", "version": found["config"], **batch})
        result["adopted"] += done["adopted"]
        result["failed"] += done["failed"]
    if manner.as_json:
        print_json(result)
    _list([(f"Not adopted ({one['error']})", one["subject"]) for one in result["failed"]], manner)
    note(f"Adopted {result['adopted']:,} of {len(bindings):,}." if bindings else "There is nothing to adopt.")
    return FAILED if result["failed"] else DONE


def _list(pairs: Sequence[tuple[str, str]], manner: Manner) -> None:
    """One line for each title, with the names that it has."""
    titles: dict[str, list[str]] = {}
    for title, name in pairs:
        titles.setdefault(title, []).append(name)
    shown = list(titles.items())[: None if manner.whole else _MOST_LINES]
    for title, names in shown:
        note(f"{title}: ", listed(names, len(names) if manner.whole else _MOST_NAMES))
    if len(shown) < len(titles):
        note(f"... and {len(titles) - len(shown):,} more; --all lists them")
