"""The `heeler` command: lists the commands, and turns each expected failure into a line and a status."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated

import typer

from heeler.errors import HeelerError
from heeler.garbage import collect_rarely
from heeler_cli.commands import changing, checking, reviewing, rotating, setting_up, simulating, steering
from heeler_cli.options import DONE, FAILED, INTERRUPTED
from heeler_cli.output import Styled, note, say

# In the order of `heeler --help`. Each returns its exit status.
COMMANDS: dict[str, Callable[..., int]] = {
    "demo": simulating.demo,
    "validate": checking.validate,
    "schema": checking.schema,
    "plan": changing.plan,
    "apply": changing.apply,
    "push": changing.push,
    "backfill": changing.backfill,
    "doctor": setting_up.doctor,
    "connect": setting_up.connect,
    "import": reviewing.import_,
    "scan": reviewing.scan,
    "explain": reviewing.explain,
    "report": reviewing.report,
    "status": steering.status,
    "history": steering.history,
    "pause": steering.pause,
    "resume": steering.resume,
    "approve": steering.approve,
    "rotate": rotating.rotate,
    "token": rotating.token,
    "sandbox": simulating.sandbox,
}

_EXAMPLES = """\b
Examples:
  heeler demo                   see it work, with no credentials
  heeler plan                   what heeler.yaml would change
  heeler push --stack heeler    put heeler.yaml in force on a stack
  heeler COMMAND --help         a command's options and examples

Exit status: 0 done, 1 error or blocked, 2 drift found, 3 changes held.
"""

# Rich's help would double the time that `heeler --help` takes.
app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for name, function in COMMANDS.items():
    app.command(name)(function)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"heeler {version('heeler')}")
        raise typer.Exit


@app.callback(invoke_without_command=True, epilog=_EXAMPLES)
def _heeler(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Keeps Okta and Rancher the way one YAML file says."""
    if context.invoked_subcommand is None:
        print(context.get_help())


def run(arguments: Sequence[str]) -> int:
    try:
        " ".join(arguments).encode()
    except UnicodeEncodeError:
        return _fail("An argument is not valid UTF-8.")
    try:
        status = typer.main.get_command(app).main(arguments, prog_name="heeler", standalone_mode=False)
    except typer.TyperException as error:
        # Typer would exit with 2, which here means drift.
        path = context.command_path if (context := getattr(error, "ctx", None)) else "heeler"
        return _fail(error.format_message(), f"See `{path} --help`.")
    except HeelerError as error:
        # Only a config's problems take several lines. Any other line break came with someone's text.
        return _fail(*(str(error).split("\n") if hasattr(error, "problems") else [str(error)]))
    except OSError as error:
        return _fail(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
    return status or DONE


def _fail(first: str, *rest: str) -> int:
    note(Styled("Error: ", "red", bold=True), first)
    for line in rest:
        note(" " * len("Error: "), line)
    return FAILED


def main() -> None:
    collect_rarely()
    # A stream that the shell closed, as with `>&-`, is None.
    sys.stdout, sys.stderr = (stream or io.StringIO() for stream in (sys.stdout, sys.stderr))
    # Ctrl-C cancels writes that have not begun.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            say(f"Error: cannot write the output: {error.strerror}", err=True)
        os._exit(FAILED)  # Python would try the same write again on its way out
    if status == INTERRUPTED:
        with suppress(OSError):
            note("Interrupted.")
        os._exit(status)  # a thread may still be waiting on AWS
    gc.freeze()  # or the way out is one more search of everything
    sys.exit(status)
