"""Fits the constants that a hardware file marks `# fitted` to measurements.

    python benchmarks/fit.py hw_configs/wormhole_n150.yaml --chip wormhole --data DIR [--write]

DIR holds tables in the layout that accuracy.py reads; any may be missing. Only two shapes in three
are used, so that accuracy.py can report the others as unfitted. Constants are fitted in stages,
each to the families that pin it down. A stage measures how each case responds to each constant,
and then takes robust least-squares steps for as long as they lower the mean error.
"""

import argparse
import re
import zlib
from collections import defaultdict
from functools import reduce
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from shardsim import load_hardware
from shardsim.config.reading import read_document
from silicon import DEFAULT_FOLDER, read_all
from silicon.case import predict_all

# The keys of each stage, as a pattern, and its families. A key belongs to the first that matches.
STAGES = [
    (
        r"^noc\.(?!buffer)|barrier|\.(l1_read|l1_write|multicast|retarget)$",
        ("noc_unicast", "noc_multicast", "traces"),
    ),
    (r"^dram\..*(latency|write_gap)|\.dram_(read|write)$", ("dram_streams",)),
    (r"tilize|\.embedding$", ("embedding",)),
    (r"^sparse_cores\.", ("tpu_gather",)),
    (r"", ("dram_sharded", "multicast", "multicast_unrecorded", "reuse_minimal", "tpu_matmul")),
]
ORDER = (0, 1, 4, 2, 3)  # embeddings come after matmuls, which settle a kernel's start-up
STEPS = 3
PROBE = 0.2  # the change, as a share, by which a response is measured
PULL = 0.002  # towards the starting value, so that a constant that hardly matters stays put


def fitted_lines(path: Path) -> dict[str, int]:
    """The line number of each dotted key that is marked as fitted."""
    lines, places = path.read_text().splitlines(), read_document(path).places
    numbers = {
        ".".join(map(str, key)): int(at.rpartition(":")[2]) - 1 for key, at in places.items()
    }
    return {key: number for key, number in numbers.items() if "# fitted" in lines[number]}


def sample(cases: list, families: tuple[str, ...], most: int) -> list:
    by_family = defaultdict(list)
    for case in sorted(cases, key=lambda case: zlib.crc32(case.id.encode())):
        if case.family in families and case.measured and case.workload and case.is_fitted:
            by_family[case.family].append(case)
    return [case for family in by_family.values() for case in family[:most]]


def scaled(key: str, value: float, log_factor: float) -> float:
    """A share such as an efficiency moves by its distance from 1, and so never passes it."""
    if isinstance(value, int):
        return round(value * np.exp(log_factor))
    if value < 1 and key.endswith("efficiency"):
        return round(1 - (1 - value) * float(np.exp(log_factor)), 3)
    return float(f"{value * np.exp(log_factor):.3g}")


def fit_stage(cases: list, keys: list[str], values: dict, path: Path) -> dict:
    families = [case.family for case in cases]
    weights = np.array([1 / families.count(family) for family in families]) / len(set(families))

    def errors(trial: dict) -> np.ndarray:
        overrides = {f"hardware.{key}": value for key, value in trial.items()}
        predicted = predict_all(cases, overrides, path)
        return np.array(
            [(p or c.measured) / c.measured - 1 for c, (p, _) in zip(cases, predicted, strict=True)]
        )

    def moved(start: dict, steps: dict) -> dict:
        return start | {key: scaled(key, start[key], step) for key, step in steps.items()}

    current = errors(values)
    responses = np.array([errors(moved(values, {key: PROBE})) - current for key in keys]).T / PROBE
    print(f"{', '.join(sorted(set(families)))}: {len(cases)} cases, {weights @ abs(current):.1%}")
    reach = 0.6
    for _ in range(STEPS):

        def residuals(step: np.ndarray, current: np.ndarray = current) -> np.ndarray:
            left = current + responses @ step
            return np.append(np.sqrt(weights * np.hypot(left, 0.01)), np.sqrt(PULL) * step)

        step = least_squares(residuals, np.zeros(len(keys)), bounds=(-reach, reach)).x
        trial = moved(values, dict(zip(keys, step, strict=True)))
        tried = errors(trial)
        if weights @ abs(tried) < weights @ abs(current):
            values, current = trial, tried
            print(f"  {weights @ abs(current):.1%}", {key: values[key] for key in keys}, flush=True)
        else:
            reach /= 3
    return values


def write(path: Path, lines: dict[str, int], values: dict) -> None:
    text = path.read_text().splitlines()
    for key, number in lines.items():
        before, name, mark = re.fullmatch(r"((\s*\w+: )[^#]*)(#.*)", text[number]).groups()
        text[number] = f"{name}{values[key]:g} ".ljust(len(before)) + mark
    path.write_text("\n".join(text) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path, help="a hardware file")
    parser.add_argument(
        "--chip", required=True, help="wormhole, blackhole, tpu_v5p, tpu_v6e or tpu_7x"
    )
    parser.add_argument("--data", type=Path, default=DEFAULT_FOLDER, metavar="DIR")
    parser.add_argument("--cases", type=int, default=40, help="the most from each family")
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="fit just the keys that match"
    )
    parser.add_argument("--write", action="store_true", help="put the new values in the file")
    arguments = parser.parse_args()
    path = arguments.file.resolve()
    lines, hardware = fitted_lines(path), load_hardware(path)
    values = {key: reduce(getattr, key.split("."), hardware) for key in lines}
    cases = [case for case in read_all(arguments.data) if case.chip == arguments.chip]
    stage_of = {
        key: next(n for n, (keys, _) in enumerate(STAGES) if re.search(keys, key)) for key in lines
    }
    for stage in ORDER:
        keys = [key for key in lines if stage_of[key] == stage and re.search(arguments.only, key)]
        chosen = sample(cases, STAGES[stage][1], arguments.cases)
        if keys and chosen:
            values = fit_stage(chosen, keys, values, path)
    if arguments.write:
        write(path, lines, values)


if __name__ == "__main__":
    main()
