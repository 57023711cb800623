"""`scan`, `explain`, `report` and `import`, which need no config."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heeler_cli.options import DEFAULT_CONFIG, AllOption, JsonOption, StackOption

if TYPE_CHECKING:
    from heeler.engine.ports import Json
    from heeler_cli.config_file import ConfigFile

AnyConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help="The config file. Default: the stack's, or else heeler.yaml if there is one.",
    ),
]


def _file(path: Path | None, stack: str | None) -> "ConfigFile | None":
    from heeler_cli import config_file

    if path is None and (stack is not None or not DEFAULT_CONFIG.exists()):
        return None
    path = path or DEFAULT_CONFIG
    # The shell empties the file before `heeler import > heeler.yaml` starts.
    return None if path.is_file() and not path.stat().st_size else config_file.load(path)


def _ask(path: Path | None, stack: str | None, question: "Json") -> "Json":
    from heeler_cli import connection

    file = _file(path, stack)
    return connection.run(stack, lambda it: it.ask(file, question))


def scan(
    config: AnyConfigOption = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
    whole: AllOption = False,
) -> int:
    """Find risky access, with read-only credentials.

    Exits with 2 if it finds any, and otherwise with 1 if a check could not be made.

    \b
    Examples:
      heeler scan
      heeler scan --stack heeler --json
    """
    from heeler_cli import scan_view

    return scan_view.show(_ask(config, stack, {"ask": "scan"}), as_json=as_json, whole=whole)
