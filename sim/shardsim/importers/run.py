"""Recognizes a file's format by its content, and writes the workload that it describes."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from shardsim.config.errors import InputError
from shardsim.config.reading import MAX_YAML_BYTES
from shardsim.config.syntax import compose
from shardsim.config.text import read_bytes, read_text
from shardsim.config.writing import yaml_text
from shardsim.importers import data, noc_trace, scalesim
from shardsim.importers.assembly import assemble
from shardsim.importers.draft import Draft, Keys, Selection
from shardsim.importers.mlir import module
from shardsim.importers.profile import table
from shardsim.results.importing import Imported
from shardsim.results.writing import check_folder, content_writer, write_files
from shardsim.tensors.files import binary_reader
from shardsim.tensors.samples import holds_samples

# A reader takes the text and the file's name, and returns None if the text is not in its format.
Reader = Callable[[str, str, Selection], Draft | None]
_READERS: tuple[Reader, ...] = (noc_trace.read, table.read, module.read, scalesim.read)
_FLAGS = {"--device": (table.FORMAT, noc_trace.FORMAT), "--signpost": (table.FORMAT,)}


def import_file(file: Path, out: Path, selection: Selection) -> Imported:
    """Writes the workload for `file` to `out`, and keeps a different earlier `out` as `.bak`."""
    check_folder(out.parent)
    if out.is_dir() or (out.exists() and file.exists() and out.samefile(file)):
        raise InputError(f"the workload cannot be written over {out}", "name a new .yaml file")
    draft = _draft(file, selection)
    for flag, given in (
        ("--device", selection.device is not None),
        ("--signpost", selection.signposts),
    ):
        if given and draft.format not in _FLAGS[flag]:
            raise InputError(f"{flag} selects nothing in a {draft.format}", "leave it out")
    imported = assemble(draft, out.stem, f"Imported from {file.name}")
    text = yaml_text(_with_paths_from(out.parent, imported.workload))
    compose(text, str(out))  # so that a workload past the limits is not written
    contents = {out.name: text.encode()}
    earlier = read_bytes(out, MAX_YAML_BYTES) if out.is_file() else b""
    if earlier and earlier != contents[out.name]:
        contents[f"{out.name}.bak"] = earlier  # the user may have edited it
    write_files(out.parent, {name: content_writer(each) for name, each in contents.items()})
    return imported


def _draft(file: Path, selection: Selection) -> Draft:
    if binary_reader(file):
        return data.read(file, selection)
    text = read_text(file)
    for read in _READERS:
        if draft := read(text, str(file), selection):
            return draft
    if re.search(r"(?m)^(ops|axes|extends):", text):
        raise InputError("this is one of Shardsim's own files", "use it as it is", place=str(file))
    if holds_samples(text):
        return data.read(file, selection)
    raise InputError(
        "the format is not one that Shardsim knows",
        "give a TT-Metal profiler CSV (with an OP CODE column), MLIR text, a NoC trace, a "
        "SCALE-Sim topology (with M, N and K, or IFMAP, columns), arrays, or ids with one "
        "sample a line",
        place=str(file),
    )


def _with_paths_from(folder: Path, workload: Keys) -> Keys:
    """Returns the workload with the paths of its data and hardware made relative to `folder`."""

    def relative(path: str) -> str:
        try:
            return Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
        except ValueError:  # a path on another drive has no relative form
            return str(Path(path).resolve())

    tensors = {
        name: keys | ({"file": relative(keys["file"])} if "file" in keys else {})
        for name, keys in workload.get("tensors", {}).items()
    }
    hardware = workload["hardware"]
    if isinstance(hardware, str) and Path(hardware).is_file():
        hardware = relative(hardware)
    return workload | {"hardware": hardware} | ({"tensors": tensors} if tensors else {})
