import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsim
from shardsim.hardware.cache import RowCache
from shardsim.hardware.floorplan import FloorPlan
from shardsim.runtime.launch import Launch
from shardsim.runtime.machine import Machine
from shardsim.runtime.recorder import BINS
from shardsim.tensors.tensor import requests
from support import HOP, PLAIN, run_scripts, script


def launch_on(**keys):
    return Launch(Machine(FloorPlan.of(shardsim.load_hardware(PLAIN | keys)), ops=1), op=0)


def finish(launch):
    return launch.machine.run(launch.machine.clock.all_of(launch.processes)) / 1000


def test_a_deadlock_names_who_waits_for_what():
    launch = launch_on()
    slots = launch.ring_buffer(1)

    def starve(kernel):
        yield kernel.wait(slots.front(), "buffer")

    launch.start(0, launch.machine.floor.core_at(2, 1), "compute", starve)
    with pytest.raises(shardsim.SimulationError, match=r"dense\[2,1\].compute waits for buffer"):
        finish(launch)


@pytest.mark.parametrize(("slots", "cycles"), [(1, 5 * (10 + 30)), (2, 10 + 5 * 30)])
def test_a_second_slot_overlaps_producer_and_consumer(slots, cycles):
    launch = launch_on()
    ring, core = launch.ring_buffer(slots), launch.machine.floor.core_at(0, 0)

    def produce(kernel):
        for _ in range(5):
            yield kernel.wait(ring.reserve(), "buffer")
            yield kernel.work(10)
            ring.push()

    def consume(kernel):
        for _ in range(5):
            yield kernel.wait(ring.front(), "buffer")
            yield kernel.work(30)
            ring.pop()

    launch.start(0, core, "reader", produce, starts_up=False)
    launch.start(0, core, "compute", consume, starts_up=False)
    assert finish(launch) == cycles


def write_to_chip(chip, size_bytes, **interconnect):
    launch = launch_on(chips=8, interconnect={"link_gb_per_s": 1, "header_bytes": 0} | interconnect)
    floor = launch.machine.floor
    core = floor.core_at(0, 0)
    pages = requests(chip * floor.memories_per_chip + core, 0, size_bytes)
    launch.start(0, core, "writer", lambda kernel: [kernel.write_and_wait(pages)])
    return finish(launch)


def test_each_hop_between_chips_costs_its_latency_both_ways_and_its_bytes():
    one_hop = write_to_chip(1, 100)
    assert write_to_chip(1, 100, latency_ns=1500) - one_hop == pytest.approx(2 * 500)
    assert write_to_chip(3, 100) - one_hop == pytest.approx(2 * (2 * (HOP + 1000) + 100), abs=1)
    assert write_to_chip(7, 100) == one_hop  # the short way round the ring
    assert write_to_chip(7, 100, topology="torus_3d") == write_to_chip(3, 100)


@given(
    st.sampled_from([2, 3, 4, 6, 8]),
    st.sampled_from(["ring", "torus_2d", "torus_3d"]),
    st.sampled_from(["mesh", "torus"]),
)
def test_all_to_all_between_chips_drains_through_tiny_buffers(chips, shape, noc):
    tiny = {"topology": shape, "buffer_bytes": 1}
    launch = launch_on(chips=chips, interconnect=tiny, noc={"topology": noc, "buffer_flits": 1})
    floor = launch.machine.floor
    memories = np.arange(chips)[:, None] * floor.memories_per_chip + [0, *floor.dense_cores[:3]]
    pages = requests(memories, 0, 1000)

    def exchange(kernel):
        kernel.write(pages)
        kernel.read(pages)
        yield from kernel.barrier()

    for chip in launch.chips:
        for core in floor.dense_cores[::3]:
            launch.start(chip, core, "writer", exchange, network=core % 2)
    finish(launch)
    assert launch.machine.fabric.state.ops[0].dram_write_bytes == chips * 6 * chips * 1000


def test_time_series_keep_their_size_and_their_totals():
    for delay in (100, 10**8):
        report = run_scripts(script([0, 0], {"delay": delay}), script([1, 0], {"delay": delay / 4}))
        series = report.timeline.cores["dense[1,0]"]["overhead"]
        assert len(series) <= BINS
        assert sum(series) * report.timeline.bin_ns == pytest.approx(delay / 4, rel=0.01)


def test_the_cache_evicts_the_row_used_longest_ago():
    cache = RowCache(capacity_bytes=200)
    misses = cache.misses("t", requests(0, [0, 100, 0, 200, 0, 100], 100))
    assert misses[:, 1].tolist() == [0, 100, 200, 100]


def test_the_loop_gives_the_same_cycles_without_the_compiler():
    steps = [{"read": {"channel": 0, "bytes": 3000}}, {"multicast": {"cores": "all", "bytes": 100}}]
    workload = {
        "hardware": PLAIN,
        "ops": {"y": {"op": "transfer", "scripts": [script([[0, 0], [1, 1]], *steps)]}},
    }
    program = "import json, sys, shardsim; print(shardsim.simulate(json.load(sys.stdin)).cycles)"
    interpreted = subprocess.run(
        [sys.executable, "-W", "error", "-c", program],
        input=json.dumps(workload),
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert interpreted.stdout.strip() == str(shardsim.simulate(workload).cycles), interpreted.stderr
