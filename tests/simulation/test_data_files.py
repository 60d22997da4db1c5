import pickle
import unicodedata
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from support import refusal, run_op

COPY = {"op": "reshard", "input": "x"}


@pytest.fixture
def bags(tmp_path):
    """How often each sample names each of 10 rows."""

    def bags(text, encoding="utf-8", tensors=None, **keys):
        (tmp_path / "ids.txt").write_bytes(text.encode(encoding))
        tensors = {"ids": {"file": str(tmp_path / "ids.txt")}} | (tensors or {})
        op = {"op": "embedding_bag", "table": "t", "ids": "ids"} | keys
        counts = run_op(op, tensors=tensors, data={"t": np.eye(10)}).outputs["y"]
        return [np.repeat(np.arange(10), row.astype(int)).tolist() for row in counts]

    return bags


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("1 2 2\n7\n-\n0 9", "utf-8"),
        ("[[1, 2, 2], [7], [], [0, 9]]", "utf-8"),
        (",0,1,2\n0,1,2.0,2.0\n1,7,,\n2,-,,\n3,0,9.0,\n", "utf-8"),
        ("1,0\t2,0\t2,0\n7\n-\n0\t9", "utf-8"),
        ("\n1,2,2\r\n7,,\r\n-,,\r\n0,9,\r\n\r\n", "utf-8-sig"),
        ("Batch 3, café\nid0;id1;id2\n1;2;2\n7;;\n-\n0;9;\n", "cp1252"),
        ('# ids\n"1"\t"2"\t2.0\n# more\n7 # alone\n[]\n[0, 9]\n', "utf-16"),
    ],
)
def test_each_line_of_text_is_a_bag(bags, text, encoding):
    assert bags(text, encoding) == [[1, 2, 2], [7], [], [0, 9]]


def test_lines_that_are_alike_may_have_blank_ones_between(bags):
    assert bags("1 2\n\n3 4\n") == [[1, 2], [3, 4]]
    assert bags("1\n2\n") == [[1], [2]]
    assert bags("1\n2\n", bag_size=2) == [[1, 2]]


def test_text_gives_offsets_and_weights_too(bags, tmp_path):
    (tmp_path / "w.csv").write_text("2,0;1,0\n3,0;\n")
    tensors = {
        "w": {"file": str(tmp_path / "w.csv")},
        "at": {"file": str(tmp_path / "ids.txt"), "key": "offsets"},
    }
    assert bags("1 2\n3", tensors=tensors, weights="w", offsets="at") == [[1, 1, 2], [3, 3, 3]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 2\n\n3", "ids.txt:2: a blank line is ambiguous"),
        ("1 2\n3 x", "ids.txt:2: 'x' is not a number"),
        ("u1 2 3\n4 5 6", "ids.txt:1: 'u1' is not a number"),
        ("0x10 2\n4 5", "ids.txt:1: '0x10' is not a number"),
        ("1 2\n1.23457E+11 5", "ids.txt:2: a spreadsheet has rounded"),
        ("ids\n", "no line holds numbers"),
        ("1.5 2", "fractions"),
    ],
)
def test_unclear_text_is_refused(bags, text, words):
    assert words in refusal(bags, text)


def test_safetensors_keep_their_dtype(tmp_path):
    values = np.array([[1.5, -2]], ml_dtypes.bfloat16)
    save_file({"a.b": values, "c": np.zeros(1)}, tmp_path / "m.safetensors")
    result = run_op(COPY, tensors={"x": {"file": str(tmp_path / "m.safetensors"), "key": "a.b"}})
    assert result.report.tensors["x"].dtype == "bf16"
    assert result.outputs["y"].tolist() == [[1.5, -2]]


def test_a_path_may_come_from_another_system(tmp_path):
    (tmp_path / "my data").mkdir()
    np.save(tmp_path / "my data/é.npy", [3])
    typed = unicodedata.normalize("NFD", f"{tmp_path}\\my data\\é.npy")
    assert run_op(COPY, tensors={"x": {"file": typed}}).outputs["y"] == 3


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["a.pkl", "b.pt", "c.npz", "d.npy", "cut.safetensors", "noise"])
def test_nothing_is_unpickled_and_damage_is_named(tmp_path, name):
    trap = Trap(tmp_path / "sprung")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(trap))
    with zipfile.ZipFile(tmp_path / "b.pt", "w") as archive:
        archive.writestr("b/data.pkl", pickle.dumps(trap))
    np.savez(tmp_path / "c.npz", x=np.array([trap]))
    np.save(tmp_path / "d.npy", np.array([trap]))
    (tmp_path / "cut.safetensors").write_bytes(b"\x40" + bytes(7) + b'{"x"')
    (tmp_path / "noise").write_bytes(b"abc" + bytes(range(256)))
    assert name in refusal(run_op, COPY, tensors={"x": {"file": str(tmp_path / name)}})
    assert not trap.path.exists()
