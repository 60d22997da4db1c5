"""Lays the series of every record along the run, as shares of the run's own bins."""

from dataclasses import dataclass

import numpy as np

from shardsim.analysis.records import History
from shardsim.config.integers import ceil_div
from shardsim.runtime.recorder import ACTIVITIES, CODES, Floats, bin_width_ps
from shardsim.tensors.dtypes import Ints

_CAUSES = [CODES["dram"], CODES["noc"], CODES["multicast"]]


@dataclass(frozen=True)
class Shares:
    """The share of each bin that something took. The bins are the last axis of every array."""

    bin_ps: int
    cores: Floats  # by core and activity
    links: Floats
    channels: Floats


def shares_over_time(history: History) -> Shares:
    names, bin_ps = history.names, bin_width_ps(history.end_ps)
    hardware = names.topology.floor.hardware
    bins = max(ceil_div(history.end_ps, bin_ps), 1)
    cores = np.zeros((len(names.cores), 2, len(ACTIVITIES), bins))
    links = np.zeros((hardware.chips * len(names.topology.wires), bins))
    channels = np.zeros((hardware.chips * hardware.dram.channels, bins))
    edges_ps = np.minimum(np.arange(bins + 1) * bin_ps, max(history.end_ps, 1))
    for period, starts_ps in history.periods.items():
        series = period.series
        weights = sum(_overlaps(series.edges_ps + start_ps, edges_ps) for start_ps in starts_ps)
        touched = np.flatnonzero(np.any(weights, axis=0))
        weights = (weights / np.diff(edges_ps))[:, touched]
        cores[..., touched] += np.tensordot(series.cores, weights, 1)
        links[:, touched] += series.links @ weights
        channels[:, touched] += series.channels @ weights
    return Shares(bin_ps, _with_causes(cores[:, 0], cores[:, 1]), links, channels)


def _overlaps(edges_ps: Ints, run_edges_ps: Ints) -> Floats:
    """Returns what part of each of a record's bins falls into each of the run's."""
    before = (run_edges_ps - edges_ps[:-1, None]) / np.diff(edges_ps)[:, None]
    parts: Floats = np.diff(before.clip(0, 1), axis=1)
    return parts


def _with_causes(cores: Floats, supporting: Floats) -> Floats:
    """Puts waits for a buffer down to what the kernels at its other end were waiting for."""
    causes = supporting[:, _CAUSES].clip(0)
    total = causes.sum(axis=1)
    explained = np.minimum(cores[:, CODES["buffer"]], total)
    cores[:, CODES["buffer"]] -= explained
    cores[:, _CAUSES] += causes * (explained / np.maximum(total, 1e-12))[:, None]
    return cores
