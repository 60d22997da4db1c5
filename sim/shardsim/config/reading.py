"""The one place where YAML text becomes data.

Plain scalars follow YAML 1.2 rather than PyYAML's 1.1, so `on` and `no` are names, `1e6` is a
number, `010` is ten and `2026-01-01` is text.
"""

import codecs
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from shardsim.config.document import Document
from shardsim.config.errors import InputError, Key

MAX_DEPTH = 32
MAX_NODES = 2_000_000  # counted after aliases are expanded

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*")
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_text(path: Path) -> str:
    """A text file's content, in any of the encodings that editors save."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def read_document(path: Path) -> Document:
    data, places = _parsed(str(path), read_text(path))
    if not isinstance(data, dict):
        found = "is empty" if data is None else "does not hold keys and values"
        raise InputError(f"the file {found}", "write `key: value` lines", place=f"{path}:1")
    return Document(data, places, path.resolve().parent)


@lru_cache(16)  # a sweep reads the same few files for every point, and nothing changes a document
def _parsed(source: str, text: str) -> tuple[Any, dict[Key, str]]:
    reader = _Reader(source)
    return reader.read(text), reader.places


def parse_assignment(text: str) -> tuple[str, Any]:
    """The key and value of `KEY=VALUE`, where the value is YAML."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"'{text}' is not KEY=VALUE", "write it like params.batch=64")
    return key.strip(), _Reader(f"override {key}").read(value)


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.places: dict[Key, str] = {(): f"{source}:1"}
        self.nodes = 0

    def read(self, text: str) -> Any:
        try:
            root = yaml.compose(text, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(
                f"not valid YAML: {', '.join(filter(None, (error.context, error.problem)))}",
                "indent with spaces, close each bracket, and quote text that has ':' or ','",
                place=f"{self.source}:{line}",
            ) from None
        except (yaml.YAMLError, RecursionError):
            raise InputError("not YAML text", "give a YAML file", place=self.source) from None
        return None if root is None else self._value(root, ())

    def _place(self, node: yaml.Node) -> str:
        return f"{self.source}:{node.start_mark.line + 1}"

    def _value(self, node: yaml.Node, key: Key) -> Any:
        self._count(node, len(key))
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, key, depth=len(key))
            children = [(name, *pair) for name, pair in entries.items()]
            return {name: self._child(label, item, (*key, name)) for name, label, item in children}
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, (*key, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return node.value if node.style else plain_scalar(node.value)

    def _child(self, label: yaml.Node, node: yaml.Node, key: Key) -> Any:
        self.places[key] = self._place(label)
        return self._value(node, key)

    def _count(self, node: yaml.Node, depth: int) -> None:
        self.nodes += 1
        if depth > MAX_DEPTH or self.nodes > MAX_NODES:
            raise InputError(
                f"the file nests deeper than {MAX_DEPTH} levels or has over {MAX_NODES:,} values",
                "look for an alias that contains itself, and keep tensor data in .npy files",
                place=self._place(node),
            )

    def _entries(
        self, node: yaml.Node, key: Key, depth: int
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's label and value nodes by name, with `<<` merges applied."""
        self._count(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise InputError("<< needs a mapping", "write <<: *anchor", key, self._place(node))
        inherited: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for label, value in node.value:
            if not isinstance(label, yaml.ScalarNode):
                raise InputError("a key must be a name", "write name: ...", key, self._place(label))
            if label.value == "<<":
                for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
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
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return text
