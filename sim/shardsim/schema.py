"""JSON Schema for the three kinds of file, made from the classes that read them.

It is for completion and early warning. Only the loader knows params, names and what fits.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core.core_schema import ModelSchema

from shardsim.explore.sweeps.study import SweepKeys
from shardsim.hardware.spec import Hardware
from shardsim.ops.registry import OPS, REPEAT
from shardsim.tensors.spec import TensorSpec
from shardsim.workload.loading import WorkloadKeys
from shardsim.workload.repeat_keys import Repeat

Schema = dict[str, Any]

_FILES = {"workload": WorkloadKeys, "hardware": Hardware, "sweep": SweepKeys}
_KINDS: dict[str, type] = {**OPS, REPEAT: Repeat}
_BASE = {"type": "string", "description": "A file or a shipped name to start from"}


def json_schema(kind: str | None) -> Schema:
    """Returns the schema of one kind of file, or of any."""
    models: list[Any] = [*_FILES.values(), TensorSpec, *dict.fromkeys(_KINDS.values())]
    _, whole = models_json_schema([(m, "validation") for m in models], schema_generator=_Generator)
    definitions = whole["$defs"]
    workload, hardware, sweep = (definitions[m.__name__]["properties"] for m in _FILES.values())
    workload["extends"] = hardware["extends"] = _BASE
    workload["hardware"] = sweep["hardware"] = {"anyOf": [{"type": "string"}, _ref(Hardware)]}
    sweep["workload"] = {"anyOf": [{"type": "string"}, _ref(WorkloadKeys)]}
    workload["params"]["additionalProperties"] = {"type": ["number", "string"]}
    for block in workload, definitions[Repeat.__name__]["properties"]:
        block["tensors"]["additionalProperties"] = {"anyOf": [_ref(TensorSpec), {"type": "null"}]}
        block["ops"]["additionalProperties"] = _any_op()
    definitions["Step"] = {"anyOf": [definitions["Step"], {"const": "barrier"}]}
    for name, model in _FILES.items():
        definitions[model.__name__] |= {"title": name, "patternProperties": {"^x-": {}}}
    root = (
        definitions[_FILES[kind].__name__] if kind else {"anyOf": list(map(_ref, _FILES.values()))}
    )
    title = f"Shardsim {kind or 'workload, hardware or sweep'} file"
    return {"$schema": _Generator.schema_dialect, **root, "title": title, "$defs": definitions}


def _any_op() -> Schema:
    kinds = [
        {"if": {"properties": {"op": {"const": name}}, "required": ["op"]}, "then": _ref(model)}
        for name, model in _KINDS.items()
    ]
    names = {"anyOf": [{"enum": list(_KINDS)}, {"type": "string", "pattern": "[A-Z.-]"}]}
    return {"type": "object", "properties": {"op": names}, "allOf": kinds}


def _ref(model: type) -> Schema:
    return {"$ref": f"#/$defs/{model.__name__}"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: ModelSchema) -> Schema:
        """No key is required, since any may come from a file that this one extends."""
        mapping = {k: v for k, v in super().model_schema(schema).items() if k != "required"}
        if key := schema["cls"].shorthand:
            return {"anyOf": [mapping, mapping["properties"][key]]}
        return mapping
