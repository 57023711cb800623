"""`demo` and `sandbox`, which run on the simulators."""

from pathlib import Path
from typing import Annotated

import typer

from heeler_cli.options import DEFAULT_CONFIG, JsonOption, UnreadConfigOption


def demo(as_json: JsonOption = False, config: UnreadConfigOption = DEFAULT_CONFIG) -> int:
    """Play the main stories on a simulated Okta and Rancher.

    Needs no credentials and writes no file. Exits with 1 if a story does not come true.

    \b
    Example:
      heeler demo
    """
    import asyncio

    from heeler_cli.demo import play

    return asyncio.run(play(as_json=as_json))


def sandbox(
    env_file: Annotated[
        Path | None,
        typer.Option("--env-file", metavar="FILE", help="Write the credentials here, and not to stdout."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", "-c", metavar="FILE", help="Also run Heeler on this file, and follow edits."
        ),
    ] = None,
    latency: Annotated[bool, typer.Option("--latency", help="Add realistic delays.")] = False,
    rate_limits: Annotated[bool, typer.Option("--rate-limits", help="Enforce Okta's rate limits.")] = False,
) -> int:
    """Run a simulated Okta and Rancher until stopped.

    \b
    Examples:
      heeler sandbox --env-file sandbox.env
      heeler sandbox --env-file sandbox.env -c heeler.yaml --latency
    Then, in another terminal:
      set -a; . ./sandbox.env; set +a; heeler plan
    """
    import asyncio

    from heeler_cli.serving import serve

    return asyncio.run(serve(env_file, config, latency=latency, rate_limits=rate_limits))
