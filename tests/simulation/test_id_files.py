"""Text files of ids lose, split and merge no number without saying so."""

import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsim.tensors.samples import parse_samples
from support import refusal, run_op


def read(text):
    """Returns each sample's numbers, and the warnings."""
    samples = parse_samples(text, "ids.csv")
    rows = np.split(samples.numbers.ravel(), samples.row_splits[1:-1])
    return [row.tolist() for row in rows], samples.warnings


def summed(file):
    """Runs a lookup in which row n holds n."""
    tensors = {"t": {"shape": [5000, 1], "fill": "arange"}, "i": {"file": str(file)}}
    return run_op({"op": "embedding_bag", "table": "t", "ids": "i"}, tensors=tensors)


@pytest.mark.parametrize(
    "cell",
    [
        "#N/A",
        "#DIV/0!",
        "#REF!",
        "#NAME?",
        "#NV",
        "#WERT!",
        "#ЗНАЧ!",
        "#####",
        "#n/a",
        "#N/A N/A",
        "NA",
    ],
)
@pytest.mark.parametrize("row", ["{},7,8", "7,{},8", "7,8,{}", "7;{};8", '7,"{}",8'])
def test_a_spreadsheets_error_is_refused_with_its_line(cell, row):
    assert "ids.csv:2: " in refusal(read, f"1,2,3\n{row.format(cell)}\n4,5,6\n")


def test_an_error_in_the_first_row_does_not_make_it_a_title():
    assert "ids.csv:1: '#N/A'" in refusal(read, "#N/A,#N/A,3\n4,5,6\n")


@pytest.mark.parametrize(
    "comment", ["# N/A", "#ids of day 3", "#", "## TODO", "#USER,ITEM", "#TODO!", "#I/O", "####"]
)
def test_a_comment_is_still_a_comment(comment):
    assert read(f"{comment}\n1,2 {comment}\n3,4\n") == ([[1, 2], [3, 4]], [])


@pytest.mark.parametrize(
    "text",
    [
        '6,"1,200",5\n"3,400",8,11\n',
        "6;1 200;5\n3 400;8;11\n",
        "6;1\xa0200;5\n3\xa0400;8;11\n",
        "6;1\u202f200;5\n3\u202f400;8;11\n",
        "6;1'200;5\n3'400;8;11\n",
        "6\t1 200\t5\n3 400\t8\t11\n",
    ],
)
def test_grouped_thousands_stay_one_id(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text, "utf-8")
    result = summed(tmp_path / "ids.csv")
    assert result.outputs["y"].ravel().tolist() == [6 + 1200 + 5, 3400 + 8 + 11]
    (warning,) = result.report.warnings
    assert "ids.csv:1: " in warning
    assert "as one number, 1200" in warning


@pytest.mark.parametrize("text", ["6;1,200;5\n", "6\t1,200\t5\n"])
def test_a_comma_that_may_be_decimal_is_refused(text):
    assert "ids.csv:1: '1,200' is ambiguous" in refusal(read, text)


@pytest.mark.parametrize(
    ("text", "samples", "words"),
    [
        ("6;1.200;5", [[6, 1.2, 5]], "ids.csv:1: '1.200' was read as 1.2"),
        ("6,2,050", [[6, 2, 50]], "'2,050' was read as two numbers"),
        ("5\n1.2E+07", [[5], [12_000_000]], "ids.csv:2: '1.2E+07' was read as 12000000"),
        ('7,"4,8,15"', [[7, 4, 8, 15]], "'4,8,15' was read as 3 numbers"),
        ("1 2\n\n3 4", [[1, 2], [3, 4]], "ids.csv:2: this blank line was skipped"),
        ("0,1,2\n9,8,7\n5,5,5", [[0, 1, 2], [9, 8, 7], [5, 5, 5]], "pandas heads columns so"),
        ("n,id\n0,7\n1,9\n2,4", [[0, 7], [1, 9], [2, 4]], "it counts the rows"),
        ("1,(2.5)", [[1, 2.5]], "'(2.5)' was read as positive"),
        ("1,2,3\n4,,6", [[1, 2, 3], [4, 6]], "ids.csv:2: ',,6' has an empty cell"),
        ('"101,205"\n"400,512"', [[101, 205], [400, 512]], "'101,205' was read as 2 numbers"),
        ("101 205,\n300 400,", [[101, 205], [300, 400]], "'101 205' was read as 2 numbers"),
        ("1O\n2\n3", [[2], [3]], "'1O' was skipped as a title"),
        ("a,b,3\n4,5,6", [[4, 5, 6]], "'a,b,3' was skipped as a title"),
    ],
)
def test_the_likelier_of_two_readings_is_taken_and_said(text, samples, words):
    got, (warning,) = read(text)
    assert got == samples
    assert words in warning


@pytest.mark.parametrize(
    "text",
    [
        '"4,8,15"\n"16,23"\n',
        '"[4, 8, 15]"\n"[16, 23]"\n',
        "[\n  [\n    4,\n    8,\n    15\n  ],\n  [\n    16,\n    23\n  ]\n]\n",
        "[[ 4  8\n  15]\n [16 23]]\n",
        "\ufeff4,8,15\n\ufeff16,23\n",
        '"","V1","V2","V3"\n"1",4,8,15\n"2",16,23,\n',
    ],
)
def test_lists_as_programs_print_them_need_no_warning(text):
    assert read(text) == ([[4, 8, 15], [16, 23]], [])


def test_a_file_has_one_decimal_mark():
    assert read("0,5;0,25\n0,75\n") == ([[0.5, 0.25], [0.75]], [])
    assert read("1 205\n1,2,3\n") == ([[1, 205], [1, 2, 3]], [])


def test_an_id_that_is_out_of_range_comes_with_how_it_was_read(tmp_path):
    (tmp_path / "ids.csv").write_text('1,"9,250"')
    assert "'9,250' was read as one number" in refusal(summed, tmp_path / "ids.csv")


def test_full_width_numbers_are_no_title():
    assert read("\uff10\uff0e\uff15\uff0c\u22122\n3,4") == ([[0.5, -2], [3, 4]], [])


@given(
    st.lists(st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=5), min_size=1, max_size=5),
    st.sampled_from([" ", ",", ", ", ";", "; ", "\t"]),
    st.sampled_from(["", "user ids\n", "# made by hand\n"]),
)
def test_plain_ids_read_back_exactly(samples, delimiter, heading):
    lines = [delimiter.join(map(str, sample)) for sample in samples]
    assert read(heading + "\n".join(lines))[0] == samples


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_a_compressed_file_is_read_and_a_cut_one_is_named(tmp_path, packer):
    packed = packer.compress(b"1 2\n30 40\n")
    (tmp_path / "ids").write_bytes(packed)
    assert summed(tmp_path / "ids").outputs["y"].ravel().tolist() == [3, 70]
    (tmp_path / "ids").write_bytes(packed[:-6])
    assert "cannot be unpacked" in refusal(summed, tmp_path / "ids")
