"""`doctor` and `connect`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heeler.errors import Blocked
from heeler_cli.options import DEFAULT_CONFIG, DONE, JsonOption, StackOption, YesOption, short_text

if TYPE_CHECKING:
    from heeler_cli.config_file import ConfigFile
    from heeler_cli.connection import Connection

AnyConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE", help="Default: heeler.yaml, or else the config in force."),
]


class Optional(StrEnum):
    BIND = "bind"
    DISABLE = "disable"
    TOKENS = "tokens"
    CACHED_GROUPS = "cached_groups"
    SERVICE_ACCOUNTS = "service_accounts"
    LOCAL = "local"
    OKTA_HOOK = "okta-hook"
    RANCHER_HOOK = "rancher-hook"


def doctor(config: AnyConfigOption = None, stack: StackOption = None, as_json: JsonOption = False) -> int:
    """Check credentials, rights and hooks, and write nothing.

    Each problem comes with its cure. Exits with 1 if there is one.

    \b
    Examples:
      heeler doctor
      heeler doctor --stack heeler
    """
    from heeler_cli import connection, doctor_view

    async def job(it: "Connection") -> int:
        answer = await it.ask(await _config_for(it, config), {"ask": "doctor"})
        return doctor_view.report(answer["checks"], as_json=as_json)

    return connection.run(stack, job)


def connect(
    config: AnyConfigOption = None,
    stack: StackOption = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print Rancher's objects as YAML, and do not apply them.")
    ] = False,
    without: Annotated[
        list[Optional] | None,
        typer.Option(metavar="NAME", case_sensitive=False, help=f"Leave out any of: {', '.join(Optional)}."),
    ] = None,
    user: Annotated[
        str | None,
        typer.Option(metavar="ID", callback=short_text, help="Heeler's Rancher user. Default: its token's."),
    ] = None,
    yes: YesOption = False,
) -> int:
    """Give Heeler its role in Rancher, and register a stack's hooks.

    Applying takes an admin's token from RANCHER_ADMIN_TOKEN or a prompt, and does not store it. It is safe
    to repeat.

    \b
    Examples:
      heeler connect --print
      heeler connect --stack heeler
      heeler connect --stack heeler --without tokens --print | kubectl apply -f -
    """
    from heeler.config.reader import read_config
    from heeler_cli import config_file, connecting, connection

    async def job(it: "Connection") -> int:
        if not (file := await _config_for(it, config)):
            # Applying the role for no config would take away what a running Heeler has.
            if stack or not print_only:
                raise Blocked("There is no config to connect for. Name one with -c.")
            nothing = b"mode: observe"
            file = config_file.ConfigFile(read_config(nothing), nothing)
        left_out = [name.value for name in without or ()]
        await connecting.Connecting(it, file, left_out, user or "", yes).run(print_only=print_only)
        return DONE

    return connection.run(stack, job)


async def _config_for(connection: "Connection", named: Path | None) -> "ConfigFile | None":
    from heeler_cli import applying, config_file

    if named or (DEFAULT_CONFIG.exists() and not config_file.is_emptied(DEFAULT_CONFIG)):
        return config_file.load(named or DEFAULT_CONFIG)
    is_in_force = await connection.state.controls.in_force.get("config")
    return await applying.in_force(connection) if is_in_force else None
