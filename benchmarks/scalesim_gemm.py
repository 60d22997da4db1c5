"""Runs one GEMM in SCALE-Sim, and prints the CPU seconds inside the process and the cycles.

This runs in SCALE-Sim's own environment. Usage: scalesim_gemm.py M K N
"""

import configparser
import sys
import tempfile
import time
from pathlib import Path

from scalesim.scale_sim import scalesim

# Its stock settings, but for the array's size, and offsets wide enough for these operands.
SETTINGS = {
    "general": {"run_name": "gemm"},
    "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
    "architecture_presets": {
        **{"ArrayHeight": 128, "ArrayWidth": 128, "Dataflow": "ws"},
        **{f"{operand}SramSzkB": 64 for operand in ("Ifmap", "Filter", "Ofmap")},
        **{"IfmapOffset": 0, "FilterOffset": 10**8, "OfmapOffset": 2 * 10**8},
        **{"ReadRequestBuffer": 32, "WriteRequestBuffer": 32},
    },
    "layout": {
        f"{operand}{key}": value
        for operand in ("Ifmap", "Filter")
        for key, value in {
            "CustomLayout": False,
            "SRAMBankBandwidth": 10,
            "SRAMBankNum": 10,
            "SRAMBankPort": 2,
        }.items()
    },
    "sparsity": {"SparsitySupport": False},
}

m, k, n = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    config, topology, layout = (Path(folder, name) for name in ("s.cfg", "t.csv", "l.csv"))
    parser = configparser.ConfigParser()
    parser.read_dict(SETTINGS)
    with config.open("w") as file:
        parser.write(file)
    topology.write_text(f"Layer,M,N,K,\ngemm,{m},{n},{k},\n")
    layout.write_text("Layer,\ngemm," + "1," * 20 + "\n")  # it is required, and not used
    start_s = time.process_time()
    run = scalesim(True, False, str(config), str(topology), str(layout), input_type_gemm=True)
    run.run_scale(folder)
    seconds = time.process_time() - start_s
    row = Path(folder, "gemm", "COMPUTE_REPORT.csv").read_text().splitlines()[1]
    print(seconds, row.split(",")[2])
