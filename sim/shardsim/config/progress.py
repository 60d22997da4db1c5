"""How long work tells its caller that it is alive."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]  # is told what is going on, and the share done


def no_progress(doing: str, done: float | None) -> None:
    """Shows nothing, for a caller who is not watching."""
