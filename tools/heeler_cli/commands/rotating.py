"""`rotate` and `token`, which go by the config that is in force."""

from typing import Annotated

import typer

from heeler_cli.options import (
    DEFAULT_CONFIG,
    JsonOption,
    StackOption,
    UnreadConfigOption,
    at_most_one,
    short_text,
)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", callback=short_text, help="A service account.")]


def rotate(
    name: NameArgument,
    now: Annotated[
        bool, typer.Option("--now", help="For a leak: revoke every other token of the user, with no overlap.")
    ] = False,
    password_stdin: Annotated[
        bool, typer.Option("--password-stdin", help="First store a new password in its `password_secret`.")
    ] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
    config: UnreadConfigOption = DEFAULT_CONFIG,
) -> int:
    """Replace a service account's token ahead of its time.

    On a stack, the name `rancher` means Heeler's own token.

    \b
    Examples:
      heeler rotate ci-bot
      heeler rotate ci-bot --now --stack heeler
    """
    from heeler_cli import connection, tokens

    password = tokens.read_password() if password_stdin else None
    return connection.run(stack, lambda it: tokens.rotate(it, name, password, purge=now, as_json=as_json))


def token(
    name: NameArgument,
    kubeconfig: Annotated[bool, typer.Option("--kubeconfig", help="Print a kubeconfig that has it.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
    config: UnreadConfigOption = DEFAULT_CONFIG,
) -> int:
    """Print a service account's current token.

    \b
    Examples:
      export RANCHER_TOKEN=$(heeler token ci-bot --stack heeler)
      (umask 077; heeler token ci-bot --kubeconfig > ci-bot.yaml)
    """
    from heeler_cli import connection, tokens

    at_most_one(json=as_json, kubeconfig=kubeconfig)
    return connection.run(stack, lambda it: tokens.show(it, name, kubeconfig=kubeconfig, as_json=as_json))
