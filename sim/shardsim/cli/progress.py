"""Shows that a long run is alive: a bar on a terminal, or now and then a line in a log."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

from shardsim.config.progress import Progress

_LOG_INTERVAL_S = 3


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Yields a function to call with what the run is doing, and the share done if known."""
    console = Console(stderr=True)
    with _bar(console) if console.is_terminal else _log(console) as report:
        report("Planning", None)
        yield report


@contextmanager
def _bar(console: Console) -> Iterator[Progress]:
    doing = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), doing)
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda text, done: bar.update(task, description=text, completed=done or 0)


@contextmanager
def _log(console: Console) -> Iterator[Progress]:
    """Prints the latest report from a thread every few seconds, if it has changed."""
    latest = ""
    finished = threading.Event()

    def report(text: str, done: float | None) -> None:
        nonlocal latest
        latest = text if done is None else f"{text} ({done:.0%})"

    def log() -> None:
        shown = ""
        while not finished.wait(_LOG_INTERVAL_S):
            if latest != shown:
                shown = latest
                console.out(shown, highlight=False)

    thread = threading.Thread(target=log, daemon=True)
    thread.start()
    try:
        yield report
    finally:
        finished.set()
        thread.join()
