"""A cache of machine code that is damaged, or cannot be written."""

import errno
import runpy

import numba
import pytest
from numba.core import caching, event

SOURCE = """
from numba import int64
from shardsim.compiling import entry_point

@entry_point("a test", int64)
def double(x):
    return 2 * x
"""

DAMAGE = {
    "empty": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "holed": lambda data: data[: len(data) // 3] + bytes(64) + data[len(data) // 3 + 64 :],
}

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Loads and calls a tiny function, as a new process would, and says whether it compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "tiny.py").write_text(SOURCE)

    def load():
        with event.install_recorder("numba:compile") as recorder:
            assert runpy.run_path(str(tmp_path / "tiny.py"), run_name=__name__)["double"](21) == 42
        return bool(recorder.buffer)

    return load


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_costs_one_compile(compiles, tmp_path, suffix, damage):
    assert compiles()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert (compiles(), compiles()) == (True, False)


def test_a_full_disk_stops_no_run_even_with_a_damaged_index(compiles, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
        assert compiles()
    assert compiles()
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert compiles()
