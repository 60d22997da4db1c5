"""Measures how fast Shardsim is. Both sides of each ratio are measured in the same run."""

import argparse
import os

# CPU time is to count work, not threads that spin while they wait for it.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import scoring
import shardsim
from speed import packets, peer, planning, replay, scaling, sweeps, tuning, values

GROUPS = {
    "packets": packets.figures,
    "scalesim": peer.figures,
    "values": values.figures,
    "scaling": scaling.figures,
    "replay": replay.figures,
    "planning": planning.figures,
    "mlperf": scaling.mlperf_figures,
    "sweeps": sweeps.figures,
    "tuning": tuning.figures,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GROUPS, action="append", help="just this group")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    arguments = parser.parse_args()
    if arguments.publish and arguments.only:
        parser.error("--publish needs every group")
    shardsim.simulate("square_gemm", overrides={"params.size": 64})  # compiles every loop
    rows = []
    for figure in (each for name in arguments.only or GROUPS for each in GROUPS[name]()):
        rows.append(figure.row())
        print("{:62} {:>7}  {:26} {}".format(*rows[-1]), flush=True)
    if arguments.publish:
        table = scoring.markdown(("Work", "Result", "Target", "Measured"), rows)
        scoring.replace_section(scoring.ROOT / "docs/performance.md", "figures", table)
