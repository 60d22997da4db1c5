"""Cycles and traffic on the NoC, each derived by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import baseline
import shardsim
from shardsim import load_hardware
from shardsim.hardware.floorplan import FloorPlan
from shardsim.tensors.tensor import requests
from speed import packets
from support import FLIT, HOP, PLAIN, PORT, run_scripts, script


def trip(hops, flits):
    """From a packet's head entering the network to its tail leaving it."""
    return 2 * PORT + hops * HOP + flits


def write(target, size, **keys):
    return {"write": {"cores": target, "bytes": size} | keys}


def between_routers(report):
    links = report.links.items()
    return {name: link for name, link in links if link.direction not in ("inject", "eject")}


@pytest.mark.parametrize(("target", "hops"), [([1, 0], 1), ([3, 0], 3), ([3, 2], 5), ([0, 0], 0)])
def test_a_write_on_idle_links_takes_its_trip_and_its_acknowledgements(target, hops):
    report = run_scripts(script([0, 0], write(target, 10 * FLIT)))
    assert report.cycles == trip(hops, 1 + 10) + trip(hops, 1)


def test_a_read_is_a_header_out_and_the_data_back():
    read = {"read": {"cores": [2, 0], "bytes": 10 * FLIT - 5}}
    report = run_scripts(script([0, 0], read), noc__l1_latency_cycles=7)
    assert report.cycles == trip(2, 1) + 7 + trip(2, 1 + 10)
    assert report.links["noc[0].node[1,0].east"].flits == 1
    assert report.links["noc[0].node[2,0].west"].payload_bytes == 10 * FLIT - 5


def test_a_long_transfer_pays_a_header_for_each_packet():
    report = run_scripts(script([0, 0], write([1, 0], 40 * FLIT)), noc__packet_bytes=10 * FLIT)
    assert report.cycles == trip(1, 4 * 11) + trip(1, 1)


def test_two_flows_on_one_link_take_turns():
    # Both cross from core (1, 0) to (2, 0). The nearer gets there first and holds the link for
    # its 65 flits; then the farther has two more hops to go, and its answer three.
    near, far = script([1, 0], write([2, 0], 64 * FLIT)), script([0, 0], write([3, 0], 64 * FLIT))
    assert run_scripts(near, far).cycles == 65 + trip(2, 65) + trip(3, 1)


def test_flows_on_separate_links_or_networks_do_not_meet():
    alone = trip(3, 65) + trip(3, 1)
    flow = script([0, 0], write([3, 0], 64 * FLIT))
    assert run_scripts(flow, script([0, 1], write([3, 1], 64 * FLIT))).cycles == alone
    assert run_scripts(flow, flow | {"noc": 1}).cycles == alone


def test_round_robin_gives_a_joining_flow_half_of_a_link():
    long = script([0, 0], write([3, 0], 31 * FLIT, count=100))
    short = script([1, 0], write([2, 0], 31 * FLIT, count=20))
    core = run_scripts(long, short).cores["dense[1,0]"]
    assert core.stalled_cycles == pytest.approx(2 * 20 * 32, abs=32 + trip(1, 1))


def test_network_0_goes_along_x_first_and_network_1_along_y():
    for network, corner in ((0, "node[2,0].south"), (1, "node[1,1].east")):
        report = run_scripts(script([0, 0], write([1, 1], FLIT), noc=network))
        assert report.links[f"noc[{network}].{corner}"].payload_bytes == FLIT


def test_an_answer_on_a_torus_completes_the_ring():
    report = run_scripts(script([0, 0], write([0, 1], FLIT)), noc__topology="torus")
    assert report.cycles == trip(1, 2) + trip(3, 1)
    assert report.links["noc[0].node[1,3].south"].acks == 1


def test_a_request_passes_another_readers_data_where_lanes_share_a_link():
    # Both readers are in one row of the torus, so each one's requests cross the other's data.
    def gb_per_s(*passing):
        read = {"bytes": 16384, "count": 64, "in_flight": 2}
        readers = [script([x, 9], {"read": read | {"channel": c}}) for x, c in ((0, 0), (7, 4))]
        report = run_scripts(
            *readers, hardware="blackhole_p150", noc__passing_packets=list(passing)
        )
        return 64 * 16384 / report.time_ns

    # The card gave each about 62 GB/s, in tt-metal pull request 47885.
    assert gb_per_s("signals") < 55 < 58 < gb_per_s("read_requests") <= 64


def test_an_acknowledgement_passes_a_long_write_only_if_signals_may():
    # The short write's acknowledgement comes back over the link that the long write is on.
    def cycles(*passing):
        ops = {
            "long": {"op": "transfer", "scripts": [script([2, 0], write([0, 0], 4096))]},
            "short": {"op": "transfer", "scripts": [script([1, 0], write([3, 0], 32))]},
        }
        hardware = PLAIN | {"noc": PLAIN["noc"] | {"passing_packets": list(passing)}}
        return shardsim.simulate({"ops": ops}, hardware).ops["short"].cycles

    assert cycles("read_requests") - cycles("signals") > 4096 // FLIT // 2


def test_issue_cycles_pace_small_requests():
    report = run_scripts(script([0, 0], write([1, 0], FLIT, count=10), issue_cycles=20))
    assert report.cycles == 10 * 20 + trip(1, 2) + trip(1, 1)
    assert report.cores["dense[0,0]"].busy_cycles == 10 * 20


def test_a_limit_on_requests_in_flight_serialises_them():
    report = run_scripts(script([0, 0], write([1, 0], FLIT, count=10, in_flight=1)))
    assert report.cycles == 10 * (trip(1, 2) + trip(1, 1))


def test_full_buffers_hold_up_traffic_that_only_shares_a_link():
    # DRAM takes one byte a cycle. With small buffers its queue backs up into the sender's row.
    flood = script([3, 2], {"write": {"channel": 0, "bytes": 1024, "count": 64}})
    bystander = script([2, 2], {"delay": 5000}, write([0, 2], FLIT))

    def wait(buffer_flits):
        slow = {"dram__channel_gb_per_s": 1, "noc__buffer_flits": buffer_flits}
        return run_scripts(flood, bystander, **slow).cores["dense[2,2]"].stalled_cycles

    assert wait(buffer_flits=10**6) == trip(2, 2) + trip(2, 1)
    assert wait(buffer_flits=16) > 1024


def test_a_multicast_reserves_its_tree_then_waits_for_the_farthest_answer():
    cast = {"multicast": {"cores": [[1, 0], [3, 0]], "bytes": 10 * FLIT}}
    report = run_scripts(script([0, 0], cast), noc__reserve_cycles=5, noc__reserve_hop_cycles=7)
    assert report.cycles == 5 + 3 * 7 + trip(3, 11) + trip(3, 1)


@pytest.mark.parametrize(("linked", "reservations"), [(False, 4), (True, 1)])
def test_linked_multicasts_reserve_once(linked, reservations):
    cast = {"multicast": {"cores": [3, 0], "bytes": 10 * FLIT, "count": 4, "linked": linked}}
    report = run_scripts(script([0, 0], cast), noc__reserve_cycles=50)
    assert report.cycles == reservations * 50 + trip(3, 4 * 11) + trip(3, 1)


def test_multicasts_that_share_a_link_reserve_it_in_turn():
    cast = {"multicast": {"cores": [3, 0], "bytes": FLIT}}
    first, second = script([1, 0], cast), script([0, 0], cast)
    report = run_scripts(first, second, noc__reserve_cycles=100)
    # The first gives up its last link, into the receiver, after a port and two hops.
    assert report.cycles == 100 + PORT + 2 * HOP + 100 + trip(3, 2) + trip(3, 1)


def test_each_link_of_a_multicast_tree_carries_the_payload_once():
    cast = {"multicast": {"cores": [[0, 0], [7, 0]], "bytes": 4096}}
    report = run_scripts(script([0, 0], cast), hardware="wormhole_n150")
    loaded = {name: link.payload_bytes for name, link in report.links.items() if link.payload_bytes}
    row = [f"noc[0].node[{x},1].east" for x in range(1, 9)]
    receivers = [f"noc[0].node[{x},1].eject" for x in (2, 3, 4, 6, 7, 8, 9)]
    assert loaded == dict.fromkeys(["noc[0].node[1,1].inject", *row, *receivers], 4096)


@pytest.mark.parametrize("network", [0, 1])
@pytest.mark.parametrize(("sender", "receivers"), [([0, 0], 48), ([3, 3], 48), ([7, 7], 49)])
@pytest.mark.parametrize("hardware", ["wormhole_n150", "reference"])
def test_every_receiver_of_a_multicast_acknowledges_it(hardware, sender, receivers, network):
    cast = {"multicast": {"cores": [[0, 0], [6, 6]], "bytes": 2048}}
    report = run_scripts(script(sender, cast, noc=network), hardware=hardware)
    ports = [link for link in report.links.values() if link.direction == "eject"]
    assert sum(link.acks for link in ports) == receivers
    assert sum(link.payload_bytes for link in ports) == receivers * 2048
    assert {link.payload_bytes for link in report.links.values()} == {0, 2048}
    assert any(link.acks for link in between_routers(report).values())
    assert {link.network for link in report.links.values()} == {network}


points = st.lists(st.integers(0, 3), min_size=2, max_size=2)
rectangles = st.lists(points, min_size=2, max_size=2)
amounts = {"bytes": st.sampled_from([4, 100, 1024, 9000]), "count": st.integers(1, 6)}
accesses = st.fixed_dictionaries({"cores": rectangles} | amounts) | st.fixed_dictionaries(
    {"channel": st.just("all")} | amounts
)
casts = st.fixed_dictionaries(
    {"cores": rectangles, "loopback": st.just(True), "linked": st.booleans()} | amounts
)
steps = st.one_of(
    st.fixed_dictionaries({"read": accesses}),
    st.fixed_dictionaries({"write": accesses}),
    st.fixed_dictionaries({"multicast": casts}),
    st.just("barrier"),
)
scripts = st.fixed_dictionaries(
    {
        "cores": rectangles,
        "steps": st.lists(steps, min_size=1, max_size=4),
        "noc": st.integers(0, 1),
    }
)


@given(
    st.lists(scripts, min_size=1, max_size=3),
    st.sampled_from(["mesh", "torus"]),
    st.integers(1, 40),
    st.sampled_from([[], ["read_requests", "signals"]]),
)
def test_any_traffic_drains_and_is_accounted_for(scripts, topology, buffer_flits, passing):
    """The run itself refuses to end on a deadlock or on a lost byte."""
    noc = {"topology": topology, "buffer_flits": buffer_flits, "passing_packets": passing}
    report = run_scripts(*scripts, dram__channels=3, **{f"noc__{k}": v for k, v in noc.items()})
    injected = sum(
        link.payload_bytes for link in report.links.values() if link.direction == "inject"
    )
    assert injected == report.ops["y"].noc_bytes
    assert all(link.flits <= report.cycles for link in report.links.values())


def test_a_saturated_torus_with_tiny_buffers_does_not_deadlock():
    everyone = script("all", write("all", 512, count=4), {"read": {"cores": "all", "bytes": 512}})
    report = run_scripts(everyone, hardware=PLAIN, noc__topology="torus", noc__buffer_flits=1)
    assert report.ops["y"].noc_bytes == 16 * 16 * 5 * 512


@pytest.mark.parametrize("seed", range(3))
def test_the_loop_agrees_with_the_plain_model_where_buffers_never_fill(seed):
    noc = {
        "l1_latency_cycles": 0,
        "link_efficiency": 1,
        "read_efficiency": 1,
        "passing_packets": [],
        "buffer_flits": 2**20,
    }
    ideal = {"extends": "wormhole_n150", "noc": noc, "dense_cores": {"barrier_cycles": 0}}
    floor, random = FloorPlan.of(load_hardware(ideal)), np.random.default_rng(seed)
    cores = floor.dense_cores
    readers = {core: random.choice(cores, 20) for core in cores}

    def both(some):
        plain = [
            baseline.Reader(floor.node(core), [floor.node(c) for c in readers[core]], 512, 100)
            for core in some
        ]
        reads = {core: requests(readers[core], 0, 512) for core in some}
        return packets.prepare_loop(floor, reads, 100)(), baseline.run(baseline.Torus(), plain)

    loop, plain = both(cores[seed : seed + 1])
    assert loop == plain
    # Under load they order packets differently: round-robin by input, against first come.
    loop, plain = both(cores)
    assert loop == pytest.approx(plain, rel=0.02)
