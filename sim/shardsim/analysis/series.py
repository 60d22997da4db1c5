"""Lays the series of every record along the run, as shares of the run's own bins."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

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
    # The products are small, and idle BLAS threads would spin for longer than a small run takes.
    with threadpool_limits(1):
        return _shares(history)


def _shares(history: History) -> Shares:
    names, bin_ps = history.names, bin_width_ps(history.end_ps)
    hardware = names.topology.floor.hardware
    bins = max(ceil_div(history.end_ps, bin_ps), 1)
    sizes = len(names.topology.wires), hardware.dram.channels
    cores = np.zeros((hardware.chips, names.cores_per_chip, 2, len(ACTIVITIES), bins))
    links, channels = (np.zeros((hardware.chips, size, bins)) for size in sizes)
    edges_ps = np.minimum(np.arange(bins + 1) * bin_ps, max(history.end_ps, 1))
    for period, starts_ps in history.periods.items():
        series = period.series
        first, last = min(starts_ps) // bin_ps, (max(starts_ps) + series.edges_ps[-1]) // bin_ps
        own_edges_ps = edges_ps[first : last + 2]
        overlaps = sum(_overlaps(series.edges_ps + each, own_edges_ps) for each in starts_ps)
        weights = overlaps / np.diff(own_edges_ps)
        for total, own in (cores, series.cores), (links, series.links), (channels, series.channels):
            total[..., first : last + 1] += np.tensordot(own, weights, 1)
    own, supporting = np.moveaxis(cores.reshape(-1, *cores.shape[2:]), 1, 0)
    by_core = _with_causes(own, supporting)
    return Shares(bin_ps, by_core, links.reshape(-1, bins), channels.reshape(-1, bins))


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
