"""Defines the base of every settings class, and turns Pydantic's errors into ours."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from shardsim.config.errors import InputError, Key, suggest
from shardsim.config.expressions import Params


class Settings(BaseModel):
    """Holds a frozen group of settings, and refuses unknown keys.

    A validator refuses a value by raising `InputError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    # If set, a bare value stands for a mapping with this one key: `silu` for `{kind: silu}`.
    shorthand: ClassVar[str | None] = None

    @classmethod
    def parse(cls, data: object, params: Params | None = None) -> Self:
        """Validates `data`, whose numbers may use `params`, or raises its first `InputError`."""
        try:
            return cls.model_validate(data, context=params)
        except ValidationError as error:
            raise _explained(error.errors()[0]) from None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if isinstance(data, cls):
            return data
        if cls.shorthand and not isinstance(data, Mapping):
            data = {cls.shorthand: data}
        if not isinstance(data, Mapping):
            example = next(iter(cls.model_fields))
            raise InputError(f"{data!r} is not a mapping", f"write it like {{{example}: ...}}")
        for name in data:
            if name not in cls.model_fields:
                raise InputError("unknown key", suggest(name, cls.model_fields), (name,))
        # A key with nothing after it means the same as a key left out.
        data = {name: value for name, value in data.items() if value is not None}
        for name, field in cls.model_fields.items():
            if field.is_required() and name not in data:
                raise InputError(
                    f"'{name}' is missing", f"add {name}: {field.description or '...'}"
                )
        return data


def one_of(literal: Any, **spellings: str) -> BeforeValidator:
    """Returns a validator that accepts a `Literal`'s names and `spellings`, as `choose` does."""
    names: tuple[str, ...] = get_args(literal)
    known = {name: name for name in names} | spellings
    # An editor offers the names, and leaves other styles of writing them for the loader to judge.
    styled = {"type": "string", "pattern": "[A-Z.: -]"}
    schema = WithJsonSchema({"anyOf": [{"enum": list(known)}, styled]})
    return BeforeValidator(
        lambda value: choose(value, known), json_schema_input_type=Annotated[str, schema]
    )


def choose(value: object, known: Mapping[str, str], what: str = "value") -> str:
    """Returns the name that `value` spells, given the `known` spellings of each name.

    Letter case, word separators and a prefix such as `ttnn.` are ignored.
    """
    if isinstance(value, str) and value in known:
        return known[value]
    for spelling, name in known.items():
        if _folded(spelling) == _folded(value):
            return name
    names = dict.fromkeys(known.values())
    raise InputError(f"unknown {what} {_short_repr(value)}", suggest(str(value).lower(), names))


def _folded(name: object) -> str:
    """Returns the name in lower case, without a namespace or word separators."""
    return re.sub(r"^(?:[a-z]\w*(?:\.|::))+|[\s_-]", "", str(name).lower())


def listed(value: object) -> object:
    """Lets a list of one be written without its brackets."""
    return [value] if isinstance(value, str | int) else value


def _as_text(value: object) -> object:
    """Turns a number into text, since a tensor may be called 1, which YAML reads as a number."""
    return str(value) if type(value) in (int, float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(listed, json_schema_input_type=Text | list[Text])
]


def _explained(detail: ErrorDetails) -> InputError:
    """Turns one of Pydantic's errors into an `InputError` with a key and a fix."""
    key: Key = tuple(part for part in detail["loc"] if part != "[key]")
    context = detail.get("ctx", {})
    if isinstance(cause := context.get("error"), InputError):
        cause.key = (*key, *cause.key)
        return cause
    fixes = {
        "greater_than": "use a value above {gt}",
        "greater_than_equal": "use {ge} or more",
        "less_than": "use a value below {lt}",
        "less_than_equal": "use {le} or less",
        "bool_parsing": "use true or false",
        "bool_type": "use true or false",
        "string_type": "write a name, in quotes if it looks like a number",
        "tuple_type": "write a list in square brackets, such as [32, 64]",
        "dict_type": "write `name: value` lines beneath it",
        "too_short": "give at least {min_length}",
        "too_long": "give at most {max_length}",
    }
    fix = fixes[detail["type"]].format(**context) if detail["type"] in fixes else detail["msg"]
    return InputError(f"{_short_repr(detail['input'])} is not valid here", fix, key)


def _short_repr(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
