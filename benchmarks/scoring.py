"""Errors by family, as the tables and the plot of docs/accuracy.md."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean, median

from matplotlib.figure import Figure

from silicon.case import Case

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/accuracy.md"


@dataclass(frozen=True)
class Family:
    title: str
    unit: str
    target: float | None = None  # mean absolute error


FAMILIES = {
    "dram_sharded": Family("DRAM-sharded matmul", "ns", 0.05),
    "multicast": Family("1D and 2D matmul", "ns", 0.08),
    "multicast_unrecorded": Family("1D and 2D, blocking assumed", "ns", 0.12),
    "multicast_host": Family("2D, host-timed, over 100 us", "ns", 0.08),
    "reuse_minimal": Family("Reuse and minimal matmul", "ns", 0.10),
    "tpu_matmul": Family("TPU v6e matmul", "ns", 0.25),
    "noc_unicast": Family("NoC unicast", "cycles", 0.05),
    "noc_multicast": Family("NoC multicast", "cycles", 0.10),
    "noc_many_issuers": Family("NoC, many issuers", "cycles"),
    "dram_streams": Family("DRAM streams", "cycles", 0.10),
    "traces": Family("Wormhole NoC traces", "cycles", 0.045),
    "embedding": Family("Embedding lookups", "ns", 0.15),
    "reference_reads": Family("DRAM simulators, reads", "share of peak", 0.10),
    "reference_updates": Family("DRAM simulators, read-modify-write", "share of peak", 0.20),
    "tpu_gather": Family("TPU gather rate", "ns a row", 0.15),
    "reference_writes": Family("Excluded: DRAM simulators, write streams", "share of peak"),
    "matmul_excluded": Family("Excluded: other matmuls", "ns"),
    "tpu_rates": Family("Excluded: TPU 7x matmul rates", "TFLOP/s"),
    "dram_excluded": Family("Excluded: Wormhole's 64 B DRAM writes", "cycles"),
    "embedding_excluded": Family("Excluded: other embeddings", "ns"),
}
HEADLINES = (
    "dram_sharded",
    "multicast",
    "multicast_host",
    "tpu_matmul",
    "noc_unicast",
    "dram_streams",
    "traces",
)
WORST_SHOWN = 2


@dataclass(frozen=True)
class Score:
    case: Case
    predicted: float

    @property
    def error(self) -> float:
        return self.predicted / self.case.measured - 1


def score(cases: list[Case], predictions: list) -> dict[str, list[Score]]:
    scores = {family: [] for family in FAMILIES}
    for case, (predicted, _) in zip(cases, predictions, strict=True):
        if case.measured and predicted is not None:
            scores[case.family].append(Score(case, predicted))
    return {family: each for family, each in scores.items() if each}


def mean_error(scores: list[Score]) -> float:
    return fmean(abs(each.error) for each in scores)


def median_error(scores: list[Score]) -> float:
    return median(abs(each.error) for each in scores)


def family_table(scores: dict[str, list[Score]]) -> str:
    def part(some: list[Score]) -> str:
        return f"{mean_error(some):.1%} ({len(some)})" if some else ""

    rows = []
    for name, each in scores.items():
        family, error = FAMILIES[name], mean_error(each)
        verdict = (
            f"{100 * family.target:g}%" + ", missed" * (error > family.target)
            if family.target
            else ""
        )
        fitted, unfitted = ([s for s in each if s.case.is_fitted == side] for side in (True, False))
        close = fmean(abs(s.error) <= 0.2 for s in each)
        rows.append(
            (
                family.title,
                len(each),
                f"**{error:.1%}**",
                f"{median_error(each):.1%}",
                part(fitted),
                part(unfitted),
                f"{close:.0%}",
                verdict,
            )
        )
    return markdown(
        ("Family", "Cases", "Error", "Median", "Fitted", "Unfitted", "Within 20%", "Target"), rows
    )


def regrets(scores: dict[str, list[Score]]) -> list[float]:
    """For each set of rival configurations, how much slower the predicted best really is."""
    rivals = defaultdict(list)
    for each in (s for family in scores.values() for s in family if s.case.rivals):
        rivals[each.case.rivals].append(each)
    return [
        min(group, key=lambda s: s.predicted).case.measured / min(s.case.measured for s in group)
        - 1
        for group in rivals.values()
        if len(group) > 1
    ]


def ranking_line(scores: dict[str, list[Score]]) -> str:
    if not (found := regrets(scores)):
        return ""
    return (
        f"In {sum(r <= 0.03 for r in found)} of {len(found)} sets of matmuls that differ only in "
        f"configuration, the one predicted fastest is within 3% of the measured best. The worst "
        f"pick is {max(found):.1%} slower."
    )


def publish(scores: dict[str, list[Score]]) -> None:
    counted = {
        name: each for name, each in scores.items() if "Excluded" not in FAMILIES[name].title
    }
    worst = [
        (
            FAMILIES[name].title,
            f"`{s.case.id}`",
            s.case.label * (s.case.label != s.case.id),
            f"{s.error:+.0%}",
        )
        for name, each in counted.items()
        for s in sorted(each, key=lambda s: -abs(s.error))[:WORST_SHOWN]
    ]
    by_chip = [
        (FAMILIES[name].title, *(f"{mean_error(some):.1%}" for some in chips))
        for name, each in counted.items()
        if all(
            chips := [
                [s for s in each if s.case.chip == chip] for chip in ("wormhole", "blackhole")
            ]
        )
    ]
    headlines = [(FAMILIES[name].title, f"{mean_error(scores[name]):.1%}") for name in HEADLINES]
    replace_section(PAGE, "errors", family_table(scores))
    replace_section(PAGE, "chips", markdown(("Family", "Wormhole", "Blackhole"), by_chip))
    replace_section(PAGE, "ranking", ranking_line(scores))
    replace_section(PAGE, "worst", markdown(("Family", "Row", "Case", "Error"), worst))
    replace_section(
        ROOT / "README.md", "errors", markdown(("Measured on silicon", "Error"), headlines)
    )
    _scatter({n: each for n, each in counted.items() if len(each) > 2}).savefig(
        ROOT / "docs/images/accuracy.png"
    )


def _scatter(scores: dict[str, list[Score]]) -> Figure:
    figure = Figure(figsize=(14, 9), dpi=100, layout="constrained")
    styles = {"wormhole": ("#0072B2", "o"), "blackhole": ("#D55E00", "^"), "": ("#009E73", "s")}
    styles["tpu_v6e"] = "#CC79A7", "D"
    handles = {}
    panels = list(figure.subplots(3, 5).flat)
    for axes, (name, each) in zip(panels, scores.items(), strict=False):
        family = FAMILIES[name]
        for (chip, (colour, marker)), fitted in product(styles.items(), (True, False)):
            if some := [s for s in each if (s.case.chip, s.case.is_fitted) == (chip, fitted)]:
                device = {"": "DRAM device", "tpu_v6e": "TPU v6e"}.get(chip, chip.title())
                label = f"{device}, {'fitted' if fitted else 'unfitted'}"
                points = [s.case.measured for s in some], [s.predicted for s in some]
                fill = colour if fitted else "none"
                handles[label] = axes.scatter(
                    *points, 16, marker=marker, facecolors=fill, edgecolors=colour, linewidths=0.8
                )
        values = [value for s in each for value in (s.case.measured, s.predicted)]
        low, high = min(values) / 1.3, max(values) * 1.3
        handles["Within 20%"] = axes.fill_between(
            [low, high], [0.8 * low, 0.8 * high], [1.2 * low, 1.2 * high], color="0.88", zorder=0
        )
        axes.set(xscale="log", yscale="log", xlim=(low, high), ylim=(low, high))
        axes.set(xlabel=f"Measured ({family.unit})", ylabel=f"Predicted ({family.unit})")
        axes.tick_params(which="minor", labelleft=False, labelbottom=False)
        axes.set_title(f"{family.title}\n{mean_error(each):.1%} error", fontsize=9.5)
    panels[-1].axis("off")
    panels[-1].legend(handles.values(), handles, loc="center", frameon=False)
    return figure


def markdown(header: tuple, rows: list[tuple]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def replace_section(page: Path, name: str, text: str) -> None:
    between = re.compile(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)")
    page.write_text(between.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text()))
