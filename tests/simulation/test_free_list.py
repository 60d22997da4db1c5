"""First-fit allocation, against a model that marks every byte."""

from hypothesis import given
from hypothesis import strategies as st

from shardsim.planning.free_list import FreeList


@given(st.lists(st.integers(-8, 8).filter(bool), min_size=20, max_size=80))
def test_it_agrees_with_a_map_of_every_byte(steps):
    """A positive step takes so many bytes, and a negative one chooses a block to give back."""
    memory, used, blocks = FreeList(), bytearray(1000), []
    for step in steps:
        if step > 0:
            offset = used.find(bytes(step))
            assert memory.take(step) == offset
            used[offset : offset + step] = b"\1" * step
            blocks.append((offset, step))
        elif blocks:
            offset, size = blocks.pop(step % len(blocks))
            memory.give_back(offset, size)
            used[offset : offset + size] = bytes(size)
        below_top = used.rstrip(b"\0")
        assert memory.top == len(below_top)
        assert memory.largest_gap_bytes == max(map(len, below_top.split(b"\1")))


def test_a_block_joins_the_gaps_on_both_sides():
    memory = FreeList()
    assert [memory.take(10) for _ in range(4)] == [0, 10, 20, 30]
    for offset in 0, 20, 10:
        memory.give_back(offset, 10)
    assert (memory.top, memory.largest_gap_bytes) == (40, 30)
    memory.give_back(30, 10)
    assert (memory.top, memory.largest_gap_bytes) == (0, 0)
