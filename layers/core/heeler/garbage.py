"""How often Python looks for reference cycles."""

import gc


def collect_rarely() -> None:
    """A sweep makes millions of objects and few cycles. By default, looking for them takes half its time."""
    gc.set_threshold(50_000)
