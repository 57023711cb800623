"""`pause`, `resume` and `approve`."""

from collections.abc import Sequence

from heeler.clock import to_iso
from heeler.config.fields import parse_duration
from heeler.engine import steering
from heeler.engine.controls import Pause
from heeler.engine.ports import Json
from heeler.errors import Blocked
from heeler_cli import outcome, views
from heeler_cli.connection import Connection, Local
from heeler_cli.options import DONE
from heeler_cli.output import counted, note, print_json, say
from heeler_cli.status_view import matching, pause_json

_LONGEST_PAUSE_DAYS = 365


def pause_seconds(duration: str) -> int:
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise Blocked(f"--for: {error}") from None
    if not 0 < seconds <= _LONGEST_PAUSE_DAYS * 86400:
        raise Blocked(f"--for: a pause lasts from 1s to {_LONGEST_PAUSE_DAYS}d")
    return seconds


async def pause(
    connection: Connection, pattern: str, seconds: int, reason: str, *, offboarding: bool, as_json: bool
) -> int:
    order = Pause(pattern, connection.clock.now() + seconds, reason, connection.actor, offboarding)
    earlier = await steering.pause(connection.state, order)
    if as_json:
        print_json({name: value for name, value in pause_json(order).items() if name != "keys"})
    else:
        say(f"Paused {pattern} until {to_iso(order.until)}.")
        say(
            "Offboarding is paused too."
            if offboarding
            else "Offboarding goes on; --offboarding stops it too."
        )
        say(f"To lift the pause: {connection.command('resume', pattern)}")
    if earlier:
        scope = ", offboarding too" if earlier.offboarding else ""
        note(f"It replaces the pause by {earlier.by} until {to_iso(earlier.until)}{scope}: {earlier.reason}")
    if isinstance(connection, Local) and not connection.in_sandbox:
        note("This pause binds only commands run in this directory. To pause a stack, pass --stack NAME.")
    if pattern == "*":
        return DONE
    # After the pause is in force, because this reads every key of a large org.
    keys = set(await matching(connection.state, pattern))
    if not keys:
        note(f"No key that Heeler knows so far matches {pattern}. `heeler status --all` lists them.")
    elif not {"*", "?"} & set(pattern):
        await connection.state.controls.pin_pause(pattern, keys, order.until)
    return DONE


async def resume(connection: Connection, pattern: str, *, as_json: bool) -> int:
    keys = await steering.resume(connection.state, pattern, connection.actor)
    if not as_json:
        say(f"Resumed {pattern}, for which {counted(len(keys), 'key was', 'keys were')} waiting.")
    return await _follow_up(connection, keys, "resume", {"resumed": pattern}, as_json)


async def approve(connection: Connection, plan_id: str, *, as_json: bool) -> int:
    released = await steering.approve(connection.state, plan_id, connection.actor)
    if not as_json:
        say(f"Approved plan {plan_id}, for {counted(len(released.holds), 'key')}.")
        views.show([["  ", effect] for effect in views.held_json(released)["people"]])
    keys = sorted(released.holds)
    return await _follow_up(connection, keys, f"approve {plan_id}", {"approved": plan_id}, as_json)


async def _follow_up(
    connection: Connection, keys: Sequence[str], event: str, act: Json, as_json: bool
) -> int:
    """A stack's workers have the keys by now. Here, nothing would work on them once this process ends."""
    act |= {"released": keys}
    if not keys:
        rest = ""
    elif not isinstance(connection, Local):
        rest = f"The stack is at work on them: {connection.command('status')}"
    elif connection.in_sandbox:
        await connection.state.request_sweep()
        rest = "The sandbox is at work on them."
    else:
        from heeler_cli.applying import reconcile_now

        try:
            result = await reconcile_now(connection, keys, event)
        except Blocked as problem:
            rest = f"Nothing has changed yet: the next `heeler apply` will do the work. ({problem})"
        else:
            return outcome.report(connection, act | result, as_json=as_json)
    if as_json:
        print_json(act | {"message": rest})
    elif rest:
        say(rest)
    return DONE
