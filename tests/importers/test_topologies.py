"""SCALE-Sim's topologies, as it ships them and as spreadsheets save them."""

import pytest

import shardsim
from support import imported, refusal

GEMMS = "Layer,M,N,K\nup,8,64,16\ndown,8,16,64\n"
CONVOLUTION = (
    "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, "
    "Strides,\n"
)


def operands(workload):
    """Returns the shapes of each matmul's two operands."""
    return {
        name: [workload["tensors"][op[side]]["shape"] for side in ("lhs", "rhs")]
        for name, op in workload["ops"].items()
    }


@pytest.mark.parametrize(
    "row", ["Total,16,80,80", "TOTAL:,,,80", "Grand Total,1,1,1", "Sum,16,80,80", ",16,80,80"]
)
def test_a_total_is_no_layer(tmp_path, row):
    workload, _ = imported(tmp_path, GEMMS + row)
    assert list(workload["ops"]) == ["up", "down"]
    assert any("given:4 is a total" in note for note in workload["notes"])


@pytest.mark.parametrize("row", ["Summe,16,80,80", "Average,8,40,40"])
def test_a_layer_that_may_be_a_total_is_warned_of(tmp_path, row):
    (warning,) = imported(tmp_path, GEMMS + row)[0]["warnings"]
    assert "given:4: this row was read as a layer" in warning


@pytest.mark.parametrize(
    ("row", "shapes"),
    [
        ("c, 64, 13, 1, 13, 1, 96, 1,", [[64, 13], [13, 96]]),
        ("c, 10, 8, 3, 3, 4, 16, 1,", [[8 * 6, 3 * 3 * 4], [36, 16]]),
        ("c, 11, 11, 3, 3, 2, 5, 2,", [[5 * 5, 18], [18, 5]]),
        ("c, 12, 11, 3, 3, 2, 5, 2,", [[6 * 5, 18], [18, 5]]),  # the last window overhangs
        ("c_DP, 6, 6, 3, 3, 7, 1, 1,", [[7, 4 * 4, 9], [7, 9, 1]]),
    ],
)
def test_a_convolution_is_its_im2col_matmul(tmp_path, row, shapes):
    workload, _ = imported(tmp_path, CONVOLUTION + row)
    assert list(operands(workload).values()) == [shapes]
    report = shardsim.simulate(tmp_path / "w.yaml").report
    assert any("im2col" in note for note in report.notes)
    assert report.warnings == []


def test_a_filter_that_is_larger_than_its_input_is_refused(tmp_path):
    assert "given:2: a filter of 5" in refusal(imported, tmp_path, CONVOLUTION + "c,3,9,5,5,1,1,1")


def test_a_row_that_lacks_a_size_is_refused_and_another_short_one_is_warned_of(cli, tmp_path):
    assert "given:4: k" in refusal(imported, tmp_path, GEMMS + "out,8,16")
    (tmp_path / "t.csv").write_text("Layer,M,N,K,Sparsity\nup,8,64,16,1:1\ndown,8,16,64\n")
    start = "Warning: t.csv:3: this row has too few cells"
    assert cli("import", "t.csv", "--out", "t.yaml")[1].startswith(start)
    assert cli("run", "t.yaml", "--no-plots")[1].startswith(start)


@pytest.mark.parametrize(
    "text",
    [
        "Layer,M,N,K\nup,8,8,8\n,8,8,8\n",
        "Layer,M,N,K\nup,8,8,8\n#Q/K,8,8,8\ndown,8,8,8\n",
        "Layer,M,N,K,BatchNorm,batch_size\nup,8,8,8,yes,-\ndown,8,8,8,no,1\n",
    ],
)
def test_no_layer_is_lost_or_gained(tmp_path, text):
    workload, _ = imported(tmp_path, text)
    assert list(operands(workload).values()) == [[[8, 8], [8, 8]]] * 2
    assert "warnings" not in workload


@pytest.mark.parametrize(("row", "sizes"), [("1,024,8,8", "1, 24, 8"), ("1.000,8,8,", "1, 8, 8")])
def test_a_size_that_a_separator_may_have_changed_is_warned_of(tmp_path, row, sizes):
    (warning,) = imported(tmp_path, f"Layer,M,N,K,\nup,{row}\n")[0]["warnings"]
    assert f"given:2: the sizes were read as {sizes};" in warning


def test_a_column_that_would_multiply_the_work_is_warned_of(tmp_path):
    (warning,) = imported(tmp_path, "Layer,M,N,K,Count\nup,8,64,16,12\n")[0]["warnings"]
    assert "'count' was not read" in warning
