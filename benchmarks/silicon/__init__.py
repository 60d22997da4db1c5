"""Turns measurements into ordinary workloads: one module for each kind of table."""

import csv
import os
from pathlib import Path

from silicon import (
    dram_reference,
    dram_stream,
    embedding,
    matmul,
    noc,
    tpu_gather,
    tpu_matmul,
    traces,
)
from silicon.case import Case

# Each table is known by a column that only it has.
_READERS = {
    "in0_block_w": matmul,
    "issuer_rect": noc,
    "bank_map": dram_stream,
    "n_indices": embedding,
    "burst_bytes": dram_reference,
    "id_pattern": tpu_gather,
    "tflops": tpu_matmul,
}
DEFAULT_FOLDER = Path(
    os.environ.get("SHARDSIM_REFERENCE", Path(__file__).parents[3] / "shared"), "measured"
)
_SOURCES = (
    "matmul.csv",
    "noc.csv",
    "dram_stream.csv",
    "noc_traces",
    "embedding.csv",
    "dram_reference.csv",
    "tpu_gather.csv",
    "tpu_matmul.csv",
)


def read_cases(path: Path) -> list[Case]:
    """From a table, or from a folder of NoC traces."""
    if path.is_dir():
        return traces.cases(path)
    with path.open(newline="", encoding="utf-8-sig") as file:
        table = csv.DictReader(file, restval="")
        for column, reader in _READERS.items():
            if column in (table.fieldnames or ()):
                return reader.cases(list(table))
    raise ValueError(f"{path} has none of the columns {', '.join(_READERS)}")


def read_all(folder: Path) -> list[Case]:
    return [
        case for name in _SOURCES if (folder / name).exists() for case in read_cases(folder / name)
    ]
