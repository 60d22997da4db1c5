"""Data as the YAML and the flags that `reading` takes back."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import yaml

from shardsim.config.reading import plain_scalar


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        style = None if isinstance(plain_scalar(text), str) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def yaml_text(data: object, *, one_line: bool = False) -> str:
    plain = json.loads(json.dumps(data, default=lambda array: array.tolist()))
    options: dict[str, Any] = {"Dumper": _Dumper, "sort_keys": False, "allow_unicode": True}
    if one_line:
        return str(yaml.dump([plain], default_flow_style=True, width=10**6, **options)).strip()[
            1:-1
        ]
    return str(yaml.dump(plain, default_flow_style=None, width=100, **options))


def set_flags(overrides: Mapping[str, Any]) -> str:
    assignments = (f"{key}={yaml_text(value, one_line=True)}" for key, value in overrides.items())
    return " ".join(f"--set {shlex.quote(each)}" for each in assignments)
