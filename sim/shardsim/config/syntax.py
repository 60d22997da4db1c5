"""Turns YAML text into a tree of nodes that is safe to walk, or an error that names the cause."""

import re

import yaml

from shardsim.config.errors import CapacityError, InputError

MAX_DEPTH = 32
MAX_NODES = 2_000_000  # counted after aliases are expanded

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN_TAGS = re.compile(r"tag:yaml.org,2002:(str|int|float|bool|null|seq|map|python/tuple)")
_PASTED = {"\xa0": "a no-break space", "\u201c": "curly quotes", "\u2018": "curly quotes"}


def compose(text: str, source: str) -> yaml.Node | None:
    """Returns the root node of the text, or None if it is empty. Errors name it `source`."""
    try:
        _check_events(text, source)
        root: yaml.Node | None = yaml.compose(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may notice first
            check_size(MAX_DEPTH + 1, 0, f"{source}:{line + 1}")
        raise InputError(
            f"not valid YAML: {', '.join(filter(None, (error.context, error.problem)))}",
            _fix_for(text, line),
            place=f"{source}:{line + 1}",
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("not YAML text", "remove its control characters", place=source) from None
    return root


def _line_at(lines: list[str], index: int) -> str:
    """Returns one line, or "" past the last, where YAML may place an error."""
    return lines[index] if index < len(lines) else ""


def _fix_for(text: str, line_index: int) -> str:
    """Returns the likeliest fix for text that stops being valid YAML at one of its lines."""
    if ":\xa0" in text:  # YAML notices that only on a later line
        return "replace each no-break space with a plain one"
    line = _line_at(text.split("\n"), line_index)
    if "\t" in line:
        return "indent with spaces: this line has a tab"
    if line.startswith("```"):
        return "remove the ``` lines around the text"
    if line.startswith("---"):
        return "keep one document in each file"
    if re.search(r'"[^"]*\\', line):
        return "put a path with backslashes in single quotes"
    if re.search(r"[\s,\[]\*", line):
        return "define each &anchor above its *alias, and quote other text that starts with *"
    return "indent with spaces, close each bracket, and quote text that has ':' or ','"


def _check_events(text: str, source: str) -> None:
    """Measures the tree before it is built, so that nesting and aliases cannot exhaust the host."""
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and nodes before it
    sizes: dict[str | None, int] = {}
    nodes, previous = 0, None
    lines = text.split("\n")
    for event in yaml.parse(text, Loader=_Loader):
        place = f"{source}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if (tag := getattr(event, "tag", None)) and not _PLAIN_TAGS.fullmatch(tag):
            raise InputError(f"the tag {tag} has no meaning here", "remove it", place=place)
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            sizes[event.anchor] = MAX_NODES  # an alias within its own anchor never ends
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = nodes - before
        elif isinstance(event, yaml.AliasEvent):
            nodes += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            _check_scalar(event, place)
            if isinstance(previous, yaml.ScalarEvent):
                _check_thousands(previous, event, lines, place)
            nodes += 1
        check_size(len(opened), nodes, place)
        previous = event


def check_size(depth: int, nodes: int, place: str) -> None:
    """Refuses a file that nests too deeply or has too many values."""
    if depth > MAX_DEPTH or nodes > MAX_NODES:
        raise CapacityError(
            f"the file nests deeper than {MAX_DEPTH} levels or has over {MAX_NODES:,} values",
            "look for an alias that contains itself, and keep tensor data in .npy files",
            place=place,
        )


def _check_scalar(event: yaml.ScalarEvent, place: str) -> None:
    if not event.style and (pasted := _PASTED.get(event.value[:1])):
        raise InputError(f"this line has {pasted}", "type plain spaces and quotes", place=place)


def _check_thousands(
    first: yaml.ScalarEvent, second: yaml.ScalarEvent, lines: list[str], place: str
) -> None:
    """Refuses two numbers that their writer probably meant as one, as in [1,024] or [1,536, 64]."""
    typed = f"{first.value},{second.value}"
    end, start = first.end_mark, second.start_mark
    if second.style or not (end and start and end.index + 1 == start.index):
        return
    line = _line_at(lines, start.line)
    before = re.split(r"[\[\]]", line[: start.column])[-1]
    whole_list = before + line[start.column :].split("]")[0]
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", typed) and (", " in whole_list or ",0" in typed):
        fix = f"write {typed.replace(',', '')}, or put a space after the comma"
        raise InputError(f"{typed} is ambiguous: YAML reads it as two numbers", fix, place=place)
