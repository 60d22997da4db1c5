"""DRAM timing rules, each probed on a chip whose cycle is a nanosecond."""

import pytest

from support import HOP, PORT, run_scripts, script

ACTIVATE, PRECHARGE, ROW, BANKS = 10, 12, 1024, 4
BESIDE_THE_PORT = [0, 2]


def access(kind, address, size=32, **keys):
    return {kind: {"channel": 0, "address": address, "bytes": size} | keys}


def run(*steps, **overrides):
    return run_scripts(script(BESIDE_THE_PORT, *steps), **overrides)


def second_read_cycles(address, **overrides):
    first = run(access("read", 0), **overrides).cycles
    return run(access("read", 0), "barrier", access("read", address), **overrides).cycles - first


# One header flit to the port, and a header and one data flit back. The 32 B burst takes a cycle on
# the bus, during which its flit is already leaving.
ROUND_TRIP = 2 * (2 * PORT + HOP) + 2


def test_a_row_hit_costs_only_the_trip_and_the_controllers_latency():
    assert second_read_cycles(32) == ROUND_TRIP
    assert second_read_cycles(32, dram__read_latency_ns=50) == ROUND_TRIP + 50


def test_a_closed_row_costs_an_activate():
    assert second_read_cycles(ROW) == ROUND_TRIP + ACTIVATE


def test_a_row_conflict_costs_a_precharge_too():
    assert second_read_cycles(BANKS * ROW) == ROUND_TRIP + PRECHARGE + ACTIVATE


def extra_cycles_each(step, count=50, **overrides):
    """What one more request adds to a long run of them."""
    short, long = (run(step(n), **overrides).cycles for n in (count, 2 * count))
    return (long - short) / count


def test_conflicts_in_one_bank_go_at_the_row_cycle_time():
    def step(count):
        return access("read", 0, stride=BANKS * ROW, count=count)

    assert extra_cycles_each(step, dram__row_open_ns=30) == 30 + PRECHARGE


def test_a_written_row_must_recover_before_it_closes():
    def step(count):
        return access("write", 0, stride=BANKS * ROW, count=count)

    assert extra_cycles_each(step, dram__write_recovery_ns=20) == 1 + 20 + PRECHARGE + ACTIVATE


def test_activates_in_different_banks_go_at_the_activate_rate():
    def step(count):
        return access("read", 0, stride=ROW, count=count)

    assert extra_cycles_each(step, dram__activate_gap_ns=9, dram__banks=256) == 9


@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_port_takes_requests_no_faster_than_its_rate(kind):
    def step(count):
        return access(kind, 0, pattern="same", count=count)

    assert extra_cycles_each(step, **{f"dram__{kind}_gap_ns": 11}) == 11


def test_a_stream_hides_its_activates_and_runs_at_the_bus_rate():
    def step(count):
        return access("read", 0, size=2048, count=count)

    assert extra_cycles_each(step, dram__channel_gb_per_s=16) == 2048 / 16


def test_refresh_takes_its_share_of_a_stream():
    refresh = {"dram__refresh_ns": 190, "dram__refresh_interval_ns": 2000}
    report = run(access("read", 0, size=512, count=4000), dram__channel_gb_per_s=16, **refresh)
    assert report.channels["dram[0]"].utilization == pytest.approx(
        1 - (190 + ACTIVATE) / 2000, abs=0.002
    )


def test_the_bus_rests_when_it_turns_round():
    def cycles(first, second, **turns):
        return run(access(first, 0), "barrier", access(second, 0), **turns).cycles

    for first, second in (("read", "write"), ("write", "read")):
        key = f"dram__{first}_to_{second}_ns"
        assert cycles(first, second, **{key: 300}) - cycles(first, second, **{key: 200}) == 100


def test_queued_row_hits_go_first():
    alternating = [access("read", n % 2 * BANKS * ROW) for n in range(32)]
    assert run(*alternating, dram__queue_bytes=1).channels["dram[0]"].activates == 32
    assert run(*alternating).channels["dram[0]"].activates <= 4


def test_a_partial_burst_takes_the_bus_for_a_whole_one():
    channel = run(access("read", 16, size=32), dram__channel_gb_per_s=1).channels["dram[0]"]
    assert (channel.read_bytes, channel.busy_cycles) == (32, 64)


@pytest.mark.parametrize(("chip", "peak"), [("wormhole_n150", 24), ("blackhole_p150", 64)])
def test_all_ports_of_a_channel_share_its_peak(chip, peak):
    readers = [
        script(
            [port, noc], {"read": {"channel": 0, "port": port, "bytes": 8192, "count": 64}}, noc=noc
        )
        for port in range(3)
        for noc in range(2)
    ]
    report = run_scripts(*readers, hardware=chip)
    assert 0.85 * peak < 6 * 64 * 8192 / report.time_ns <= peak


def test_a_second_of_latency_adds_a_second_to_each_read_in_turn():
    reads = script([0, 0], {"read": {"channel": 0, "bytes": 32, "count": 50, "in_flight": 1}})
    short, long = (run_scripts(reads, dram__read_latency_ns=ns).cycles for ns in (1000, 10**9))
    assert long - short == 50 * (10**9 - 1000)
