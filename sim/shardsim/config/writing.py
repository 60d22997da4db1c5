"""Writes data as YAML, or as `--set` flags, in a form that `reading` reads back."""

import io
import json
from collections.abc import Mapping
from typing import Any

import oslex
import yaml

from shardsim.config.reading import plain_scalar

_LONGEST_LINE = 110


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        """Quotes text that would read back as something else, or that does not start in ASCII."""
        is_plain = isinstance(plain_scalar(text), str) and text[:1].isascii()
        style = None if is_plain else "'"
        if not text.isprintable():  # only double quotes have escapes, which keep any line break
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def yaml_text(data: object) -> str:
    """Returns YAML as a person would write it: short values on one line, and the rest indented."""
    node = _node(data)
    _lay_out(node, depth=0)
    return _serialized(node)


def yaml_line(data: object) -> str:
    """Returns the data as one line of YAML."""
    # Inside a list, a lone scalar gets no end-of-document marker.
    return _serialized(_node([data])).strip().removeprefix("[").removesuffix("]")


def _node(data: object) -> yaml.Node:
    plain = json.loads(json.dumps(data, default=lambda array: array.tolist()))
    return _Dumper(io.StringIO(), default_flow_style=True, sort_keys=False).represent_data(plain)


def _serialized(node: yaml.Node) -> str:
    return str(yaml.serialize(node, Dumper=_Dumper, allow_unicode=True, width=10**6))


def _lay_out(node: yaml.Node, depth: int) -> int:
    """Chooses one line or a block for each collection, and returns its rough length on one line."""
    if not isinstance(node, yaml.CollectionNode):
        return len(node.value)
    is_mapping = isinstance(node, yaml.MappingNode)
    children = [each for pair in node.value for each in pair] if is_mapping else node.value
    length = sum(_lay_out(child, depth + 1) + 2 for child in children)
    is_flat = all(isinstance(child, yaml.ScalarNode) for child in children)
    is_numbers = is_flat and not is_mapping and all(len(child.value) < 25 for child in children)
    is_short = length <= _LONGEST_LINE and (is_flat or depth > 1)
    node.flow_style = depth > 0 and (is_numbers or is_short)
    return length


def set_flags(overrides: Mapping[str, Any]) -> str:
    """Returns the `--set` flags that apply these overrides, quoted for the user's shell."""
    escaped = {key.replace("=", "\\="): value for key, value in overrides.items()}
    assignments = (f"{key}={yaml_line(value)}" for key, value in escaped.items())
    return " ".join(f"--set {oslex.quote(each)}" for each in assignments)
