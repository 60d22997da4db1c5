"""Ties a worker's life to its parent's. This imports little, so that it takes effect at once."""

import os
import signal
import threading
from multiprocessing.connection import Connection, wait


def follow_parent(lifeline: Connection) -> None:
    """Ends this process once the other end of a pipe closes, as it does however the parent dies."""

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=watch, daemon=True).start()
