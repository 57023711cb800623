"""`status`, `history`, `pause`, `resume` and `approve`, which need no config and no Okta or Rancher."""

from typing import Annotated

import typer

from heeler_cli.options import (
    DEFAULT_CONFIG,
    AllOption,
    JsonOption,
    StackOption,
    UnreadConfigOption,
    at_most_one,
    short_text,
)

_PATTERN_HELP = "A key, a login or a glob; '*' is everything."
_TIME_HELP = "such as 2h (ago), 2027-06-30 or 2027-06-30T18:00:00Z; UTC unless it says otherwise."
PatternArgument = Annotated[str, typer.Argument(metavar="KEY", callback=short_text, help=_PATTERN_HELP)]


def status(
    key: Annotated[
        str | None, typer.Argument(metavar="[KEY]", callback=short_text, help=_PATTERN_HELP)
    ] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
    whole: AllOption = False,
    config: UnreadConfigOption = DEFAULT_CONFIG,
) -> int:
    """Show what is in force, held, paused or in trouble.

    \b
    Examples:
      heeler status --stack heeler
      heeler status ada@example.com
      heeler status --json | jq '.keys[] | select(.status == "waiting")'
    """
    from heeler_cli import connection, status_view

    if key is None:
        return connection.run(stack, lambda it: status_view.overview(it, as_json=as_json, whole=whole))
    return connection.run(stack, lambda it: status_view.of_keys(it, key, as_json=as_json))


def history(
    person: Annotated[
        str | None,
        typer.Option("--person", metavar="LOGIN", callback=short_text, help="A login or an Okta id."),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(
            "--key", metavar="KEY", callback=short_text, help="`operator` has pushes and approvals."
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option("--since", metavar="TIME", help=f"From then, {_TIME_HELP}")
    ] = None,
    until: Annotated[str | None, typer.Option("--until", metavar="TIME", help="Up to then.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    whole: AllOption = False,
    config: UnreadConfigOption = DEFAULT_CONFIG,
) -> int:
    """Show the journal: every write, and what led to it.

    The table has the newest 50 rows. JSON and CSV have all that match, with values before and after.

    \b
    Examples:
      heeler history --person ada@example.com --since 7d
      heeler history --stack heeler --since 2027-01-01 --until 2027-03-31 --csv > q1.csv
    """
    from heeler_cli import connection, history_view

    at_most_one(json=as_json, csv=as_csv)
    query = history_view.Query(key or "", person or "", since, until)
    return connection.run(
        stack, lambda it: history_view.history(it, query, as_json=as_json, as_csv=as_csv, whole=whole)
    )


def pause(
    key: PatternArgument,
    duration: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as 30m, 2h or 7d.")],
    reason: Annotated[
        str,
        typer.Option("--reason", metavar="TEXT", callback=short_text, help="Shown in status and history."),
    ],
    offboarding: Annotated[
        bool,
        typer.Option("--offboarding", help="Also stop closing leavers' access, which otherwise goes on."),
    ] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
    config: UnreadConfigOption = DEFAULT_CONFIG,
) -> int:
    """Stop changing some keys, or all, for a while.

    \b
    Examples:
      heeler pause ada@example.com --for 2h --reason "on-call handover"
      heeler pause '*' --for 1h --reason "Okta incident" --offboarding --stack heeler
    """
    from heeler_cli import connection, controls

    seconds = controls.pause_seconds(duration)
    return connection.run(
        stack,
        lambda it: controls.pause(it, key, seconds, reason, offboarding=offboarding, as_json=as_json),
        create=True,
    )


def resume(
    key: Annotated[
        str, typer.Argument(metavar="KEY", callback=short_text, help="As it was given to `pause`.")
    ],
    stack: StackOption = None,
    as_json: JsonOption = False,
    config: UnreadConfigOption = DEFAULT_CONFIG,
) -> int:
    """Lift a pause, and reconcile what waited on it.

    \b
    Examples:
      heeler resume ada@example.com
      heeler resume '*' --stack heeler
    """
    from heeler_cli import connection, controls

    return connection.run(stack, lambda it: controls.resume(it, key, as_json=as_json))


def approve(
    plan_id: Annotated[str, typer.Argument(metavar="ID", callback=short_text, help="From `heeler status`.")],
    stack: StackOption = None,
    as_json: JsonOption = False,
    config: UnreadConfigOption = DEFAULT_CONFIG,
) -> int:
    """Release a held plan, and nothing held since.

    \b
    Example:
      heeler approve 3f9c2a71be --stack heeler
    """
    from heeler_cli import connection, controls

    return connection.run(stack, lambda it: controls.approve(it, plan_id, as_json=as_json))
