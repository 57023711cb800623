"""The host without a stack: one SQLite file and an in-process queue."""

from heeler.embedded.host import EmbeddedHost, open_host
from heeler.embedded.queue import LocalQueue

__all__ = ["EmbeddedHost", "LocalQueue", "open_host"]
