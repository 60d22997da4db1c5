"""Stores the outcome of each finished point in a file of its own, for later runs to reuse."""

import hashlib
import json
from pathlib import Path

from shardsim.results.sweep import Row
from shardsim.results.writing import Writer, content_writer


class KeptPoints:
    """Reads the points that a folder held when this run began."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Only earlier runs' points count as reused, so that no count depends on the order of work.
        self._earlier = {path.stem for path in folder.glob("*.json")}

    def recall(self, key: str) -> Row | None:
        """Returns the outcome that an earlier run kept, unless its file is damaged in any way."""
        if key not in self._earlier:
            return None
        try:
            outcome = json.loads((self.folder / f"{key}.json").read_bytes())
        except (OSError, ValueError, RecursionError):
            return None
        if isinstance(outcome, dict) and outcome.pop("checksum", None) == _checksum(key, outcome):
            return outcome
        return None


def point_file(key: str, outcome: Row) -> dict[str, Writer]:
    """Returns the name and the writer of the file that keeps an outcome."""
    content = json.dumps(outcome | {"checksum": _checksum(key, outcome)}).encode()
    return {f"{key}.json": content_writer(content)}


def _checksum(key: str, outcome: Row) -> str:
    return hashlib.sha256(json.dumps([key, outcome], sort_keys=True).encode()).hexdigest()[:16]
