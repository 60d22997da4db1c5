"""The one place where YAML text becomes data.

Plain scalars follow YAML 1.2 rather than PyYAML's 1.1, so `on` and `no` are names, `1e6` is a
number, `010` is ten and `2026-01-01` is text.
"""

import difflib
import math
import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from shardsim.config.document import Document
from shardsim.config.errors import InputError, Key
from shardsim.config.syntax import check_size, compose
from shardsim.config.text import read_text

MAX_YAML_BYTES = 64 * 2**20

_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {".nan": math.nan, ".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf}
_INTEGER = re.compile(r"[-+]?\d(_?\d){0,99}")
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_document(path: Path, keys: Collection[str] = ()) -> Document:
    """Reads a YAML file whose top-level keys are expected to be among `keys`.

    A top-level key that resembles none of `keys` is left out if it holds anchors that the file
    uses.
    """
    text = read_text(path, MAX_YAML_BYTES, "keep tensor data in .npy files")
    data, places, blanks, templates = _parsed(str(path), text)
    if not isinstance(data, dict):
        found = "is empty" if data is None else "does not hold keys and values"
        raise InputError(f"the file {found}", "write `key: value` lines", place=f"{path}:1")
    holders = {key for key in templates if not difflib.get_close_matches(key, keys, cutoff=0.8)}
    kept = {key: value for key, value in data.items() if key not in holders}
    return Document(kept, places, path.resolve().parent, blanks=blanks)


@lru_cache(16)  # a sweep reads the same few files for every point, and nothing changes a document
def _parsed(source: str, text: str) -> tuple[Any, dict[Key, str], tuple[Key, ...], set[str]]:
    """Returns the text's data, each key's place, and the keys that are empty or hold templates."""
    reader = _Reader(text, source)
    return reader.data, reader.places, tuple(reader.blanks), reader.templates()


def parse_assignment(text: str) -> tuple[str, Any]:
    r"""Returns the key and the value of `KEY=VALUE`, where the value is YAML.

    Within the key, `\=` stands for `=`.
    """
    key, *value = re.split(r"(?<!\\)=", text, maxsplit=1)
    if not value or not key.strip():
        raise InputError(f"'{text}' is not KEY=VALUE", "write it like params.batch=64")
    if re.fullmatch(r"(ops|tensors)\.[^.]+", key) and not value[0].strip():
        raise InputError(f"'{text}' has no value", f"write {key}=null to remove it")
    return key.strip().replace("\\=", "="), _Reader(value[0], f"override {key}").data


class _Reader:
    """The data of one YAML text, with the file and line of each key."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.places: dict[Key, str] = {(): f"{source}:1"}
        self.blanks: list[Key] = []
        self._visits: Counter[yaml.Node] = Counter()
        self._root = compose(text, source)
        self.data = None if self._root is None else self._value(self._root, ())

    def templates(self) -> set[str]:
        """Returns the top-level keys whose value, or any part of it, is used again elsewhere."""

        def is_reused(node: yaml.Node) -> bool:
            values = node.value if isinstance(node, yaml.CollectionNode) else []
            if isinstance(node, yaml.MappingNode):
                values = [value for _, value in values]
            return self._visits[node] > 1 or any(map(is_reused, values))

        entries = self._root.value if isinstance(self._root, yaml.MappingNode) else []
        return {label.value for label, value in entries if is_reused(value)} - {"extends"}

    def _place(self, node: yaml.Node) -> str:
        return f"{self.source}:{node.start_mark.line + 1}"

    def _value(self, node: yaml.Node, key: Key) -> Any:
        self._visit(node, len(key))
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, key, depth=len(key)).items()
            return {name: self._child(*nodes, (*key, name)) for name, nodes in entries}
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, (*key, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if not (node.value or node.style):
            self.blanks.append(key)
        return node.value if node.style else plain_scalar(node.value)

    def _child(self, label: yaml.Node, node: yaml.Node, key: Key) -> Any:
        self.places[key] = self._place(label)
        return self._value(node, key)

    def _visit(self, node: yaml.Node, depth: int) -> None:
        self._visits[node] += 1
        check_size(depth, 0, self._place(node))  # aliases may nest deeper than the text does

    def _entries(
        self, node: yaml.Node, key: Key, depth: int
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Returns a mapping's label and value nodes by name, with `<<` merges applied."""
        if not isinstance(node, yaml.MappingNode):
            raise InputError("<< needs a mapping", "write <<: *anchor", key, self._place(node))
        inherited: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for label, value in node.value:
            if not isinstance(label, yaml.ScalarNode):
                raise InputError("a key must be a name", "write name: ...", key, self._place(label))
            if label.value == "<<" and not label.style:
                parents = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for parent in parents:
                    self._visit(parent, depth + 1)
                    inherited = self._entries(parent, key, depth + 1) | inherited
            elif label.value in own:
                raise InputError(
                    f"duplicate key, first given at {self._place(own[label.value][0])}",
                    "remove or rename one of the two",
                    (*key, label.value),
                    self._place(label),
                )
            else:
                own[label.value] = (label, value)
        return inherited | own


def plain_scalar(text: str) -> Any:
    """Returns what unquoted text means: None, a boolean, a number, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return text
