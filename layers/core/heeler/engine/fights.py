"""Notices another writer that keeps undoing a repair. Heeler slows down, but never gives in."""

from heeler.engine.plan import Change, Urgency
from heeler.engine.records import Record

ROUNDS = 3
WINDOW = 10 * 60
TURN = 5 * 60  # between repairs, while a fight lasts


def next_turn(record: Record, change: Change) -> float:
    """The earliest time at which this change may be made again."""
    if not record.repairs or change.urgency is not Urgency.ROUTINE:
        return 0
    times = record.repairs.get(change.fingerprint, [])
    return times[-1] + TURN if len(times) >= ROUNDS else 0


def note_repair(record: Record, change: Change, now: float) -> bool:
    """Counts a repair, and says whether it is part of a fight."""
    times = record.repairs.get(change.fingerprint, [])
    # Slowed repairs are too far apart to start a fight, but they keep one going.
    ongoing = len(times) >= ROUNDS and times[-1] > now - WINDOW
    times = [*(times if ongoing else (time for time in times if time > now - WINDOW)), now][-ROUNDS:]
    record.repairs = {**record.repairs, change.fingerprint: times}
    return len(times) >= ROUNDS


def forget_old(record: Record, now: float) -> None:
    record.repairs = {repair: times for repair, times in record.repairs.items() if times[-1] > now - WINDOW}
