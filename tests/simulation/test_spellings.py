"""Workloads, hardware files and sweeps mean the same however they are typed and saved."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import shardsim
from shardsim.config.reading import parse_assignment
from shardsim.config.writing import yaml_line
from shardsim.explore.sweeps.study import Study
from support import refusal

FILES = {
    "workload": """\
hardware: wormhole_n150
params: {size: 1000000}
tensors:
  x: {shape: [32, 64], dtype: bf16}
  w: {shape: [64, size], dtype: bfp8, memory: {buffer: dram, layout: width_sharded}}
ops:
  y: {op: matmul, lhs: x, rhs: w, fidelity: hifi2, fp32_acc: true, measured_ns: 2500}
""",
    "hardware": """\
extends: reference
clock_mhz: 1500
dense_cores: {grid: [4, 2], l1_bytes: 1572864}
dram: {channel_gb_per_s: 288}
""",
    "sweep": """\
workload: square_gemm
axes:
  hardware.dense_cores.l1_bytes: [1048576, 2097152]
  hardware.clock_mhz: {from: 1000, to: 2000, step: 500}
constraints: sram_bytes <= 100000000
""",
}


@pytest.fixture
def meaning(tmp_path):
    def meaning(kind, old="", new="", encoding="utf-8"):
        assert old in FILES[kind]
        file = tmp_path / "mon café.yaml"
        file.write_bytes(FILES[kind].replace(old, new).encode(encoding))
        if kind == "hardware":
            return shardsim.load_hardware(file)
        if kind == "sweep":
            study = Study(file)
            (limit,) = study.constraints
            return study.grid, [limit.is_broken_by({"sram_bytes": 10**8 + n}) for n in (0, 1)]
        workload = shardsim.load_workload(file)
        return workload.tensors, workload.ops, workload.hardware

    return meaning


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("line_end", ["\r\n", "\r", "  # é\n\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings_and_line_ends(meaning, kind, line_end, encoding):
    assert meaning(kind, "\n", line_end, encoding) == meaning(kind)


@pytest.mark.parametrize(
    ("kind", "old", "others"),
    [
        ("workload", "1000000", ["1e6", "1_000_000", "'1000000'", '"01000000"', "1 MB", "10**6"]),
        ("workload", "bf16", ["BF16", "ttnn.bfloat16", "torch.bfloat16", "'DataType::BFLOAT16'"]),
        ("workload", "bfp8", ["bfloat8_b", "Bfp8_b", "ttnn.DataType.BFLOAT8_B"]),
        ("workload", "matmul", ["MatMul", "ttnn.matmul", "linalg.matmul"]),
        ("workload", "hifi2", ["HiFi2", "ttnn.MathFidelity.HiFi2"]),
        ("workload", "width_sharded", ["WIDTH_SHARDED", "width-sharded", "WidthSharded"]),
        ("workload", "true", ["True", "yes", "'true'", "on"]),
        ("workload", "2500", ["2.5 us", "2.5\u00b5s", "2.5 \u03bcs", "2.5e-6 s", "2 us + 500 ns"]),
        ("workload", "[32, 64]", ["32x64", "'(32, 64)'", "['32', 64.0]", "[0x20, 64]"]),
        (
            "workload",
            "wormhole_n150",
            ["Wormhole-N150", "{extends: wormhole_n150, name: wormhole_n150}"],
        ),
        (
            "workload",
            "tensors:\n  x: {shape: [32, 64],",
            ["mine: {a: &a {shape: [32, 64]}}\ntensors:\n  x: {<<: *a,"],
        ),
        ("workload", "buffer: dram", ["buffer: ttnn.DRAM_MEMORY_CONFIG"]),
        ("workload", "params: {size: 1000000}", ["mine: [&p {size: 1e6}, unused]\nparams: *p"]),
        ("hardware", "1572864", ["1.5 MiB", "1.5MiB", "1536 kib", "3 * 512 KiB", "1.5\xa0MiB"]),
        ("hardware", "288", ["288 GB/s", "0.288 TB/s", "288 GBps", "288 GB/sec", "2.88E+2"]),
        ("hardware", "1500", ["1.5 GHz", "1500 MHz", "'+1500'"]),
        ("hardware", "clock_mhz: 1500", ["fast: &f 1500\nclock_mhz: *f"]),
        ("hardware", "[4, 2]", ["4x2", "4 X 2"]),
        (
            "sweep",
            "[1048576, 2097152]",
            ["[1 MiB, '2097152']", "{from: 1 MiB, to: 2 MiB, times: 2}"],
        ),
        ("sweep", "from: 1000, to: 2000", ["from: 1 GHz, to: 2e3"]),
        ("sweep", "100000000", ["1e8", "100 MB", "100_000_000"]),
    ],
)
def test_other_spellings(meaning, kind, old, others):
    for other in others:
        assert meaning(kind, old, other) == meaning(kind), other


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("workload", "[32, 64]", "[32, 1,024]", "1,024 is ambiguous"),
        ("workload", "1000000", "'1,000,000'", "a comma is ambiguous"),
        ("workload", "1000000", "1M", "unknown unit 'M'"),
        ("workload", "1000000", "!include other.yaml", "the tag !include"),
        ("workload", "bf16", "\u201cbf16\u201d", "curly quotes"),
        ("workload", "  x:", "\xa0\xa0x:", "no-break space"),
        ("workload", "hardware: ", "hardware:\xa0", "no-break space"),
        ("workload", "hardware: ", "```yaml\nhardware: ", "remove the ``` lines"),
        ("workload", "  x:", "\tx:", "this line has a tab"),
        ("workload", "ops:", "---\nops:", "one document"),
        ("workload", "lhs: x", "lhs: *x", "&anchor"),
        ("workload", "ops:", "unused: &a {}\nops:", "unknown key"),
        ("hardware", "288", "288 Gb/s", "it may mean bits"),
        ("hardware", "288", "288 MiB", "GB/s"),
        ("hardware", "clock_mhz", "CLOCK_MHZ", "did you mean 'clock_mhz'"),
        ("hardware", "dram:", "clock_mhz: 1\ndram:", "duplicate key"),
        ("sweep", "step: 500", "step: 500, to: 1", "duplicate key"),
        ("hardware", "288", "288 gbps", "may mean bits"),
        ("workload", "[32, 64]", "[1,536, 64]", "write 1536"),
        ("workload", "{size: 1000000}", "{d-model: 1}", "as in d_model"),
        ("workload", "{size: 1000000}", "{size: 2 * half, half: 64}", "move half above size"),
        ("workload", "params: {size: 1000000}", "parms: {a: &n 1, b: *n}", "'params'"),
    ],
)
def test_what_is_ambiguous_names_its_cause_and_line(meaning, kind, old, new, cause):
    message = refusal(meaning, kind, old, new)
    assert cause in message
    assert "mon café.yaml:" in message


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
WORDS = st.text() | st.sampled_from(["no", "1e6", "1_0", "null", "010", "<<", "\xa0", "\u201c"])


@given(st.recursive(SCALARS | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner)))
@example({"0\x85": None})
def test_whatever_is_written_reads_back_the_same(data):
    assert parse_assignment(f"key={yaml_line(data)}") == ("key", data)
