"""How time and memory grow with the work, and with the chips. Each run has a process of its own."""

import json
import sys
from collections.abc import Iterator

from speed.measuring import Figure, matmul, whole_process
from speed.packets import lookups_only

# It prints the CPU seconds of a run, after a small one has loaded all the code, and its peak memory
# in KiB. That is Linux's own figure, since getrusage would count the parent's too.
_RUN = """
import json, sys, time, shardsim
shardsim.simulate("csr_lookup", timing_only=True)
start_s = time.process_time()
if workload := json.loads(sys.argv[1]):
    shardsim.simulate(workload, timing_only=True)
print(time.process_time() - start_s)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def cost(workload: dict | None, repeats: int = 1) -> tuple[float, int]:
    """CPU seconds, and the process's peak memory."""
    runs = [whole_process(sys.executable, "-c", _RUN, json.dumps(workload)) for _ in range(repeats)]
    times_s, peaks_kib = zip(*(run.output.split() for run in runs), strict=True)
    return min(map(float, times_s)), 1024 * min(map(int, peaks_kib))


def figures() -> Iterator[Figure]:
    dlrm, (_, idle_bytes) = lookups_only("dlrm"), cost(None)
    lookups = [dlrm | {"params": dlrm["params"] | {"batch": size}} for size in (8192, 81920)]
    matmuls = [
        matmul("wormhole_n150", 1024, k, 1024, program={"in0_block_w": 4}) for k in (8192, 81920)
    ]
    for what, workloads in (("the lookups", lookups), ("K", matmuls)):
        (small_s, small_bytes), (large_s, large_bytes) = (cost(each, 3) for each in workloads)
        detail = f"{large_s:.1f} s against {small_s:.2f} s"
        yield Figure(f"Ten times {what}: time", large_s / small_s, None, 12, detail)
        small_mb, large_mb = ((size - idle_bytes) / 1e6 for size in (small_bytes, large_bytes))
        detail = f"{large_mb:.0f} MB against {small_mb:.0f} MB, above an idle process"
        yield Figure(f"Ten times {what}: memory", large_mb / small_mb, None, 10, detail)


def mlperf_figures() -> Iterator[Figure]:
    mlperf = {"extends": "dlrm_mlperf", "params": {"batch": 65536}}
    (few_s, _), (many_s, peak_bytes) = (cost(mlperf | {"hardware": {"chips": n}}) for n in (8, 64))
    detail = f"{many_s:.0f} s against {few_s:.0f} s"
    yield Figure("MLPerf DLRM on 64 chips: time, over that on 8", many_s / few_s, None, 3, detail)
    yield Figure("MLPerf DLRM on 64 chips: memory", peak_bytes / 1e9, None, 4, unit=" GB")
