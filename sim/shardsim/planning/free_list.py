"""First-fit allocation of addresses, for DRAM and for L1."""

from bisect import bisect_left


class FreeList:
    """Hands out the lowest offset that fits, in a memory that has no end."""

    def __init__(self) -> None:
        self.top = 0  # above which nothing is in use
        self._gaps: list[tuple[int, int]] = []  # the start and end of each below that, in order

    @property
    def largest_gap_bytes(self) -> int:
        return max((end - start for start, end in self._gaps), default=0)

    def take(self, size_bytes: int) -> int:
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size_bytes:
                rest = start + size_bytes, end
                self._gaps[index : index + 1] = [rest] if rest[0] < end else []
                return start
        self.top += size_bytes
        return self.top - size_bytes

    def give_back(self, offset: int, size_bytes: int) -> None:
        start, end = offset, offset + size_bytes
        index = bisect_left(self._gaps, (start, end))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            _, end = self._gaps.pop(index)
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start, _ = self._gaps.pop(index)
        if end == self.top:
            self.top = start
        else:
            self._gaps.insert(index, (start, end))
