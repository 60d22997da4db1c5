"""Models a hot-row cache between a sparse core and DRAM. No real chip is known to have one."""

from collections import OrderedDict

from shardsim.tensors.tensor import Requests


class RowCache:
    """The cache is fully associative, writes through, and evicts the least recently used row.

    Rows stay in it from one op to the next.
    """

    def __init__(self, capacity_bytes: int) -> None:
        self._free_bytes = self._capacity_bytes = capacity_bytes
        self._sizes_bytes: OrderedDict[tuple[str, int, int], int] = OrderedDict()

    def misses(self, table: str, pages: Requests) -> Requests:
        """Returns those of the pages that must come from DRAM, and caches them all."""
        if not self._capacity_bytes:
            return pages
        missed = []
        for index, (memory, address, size_bytes) in enumerate(pages.tolist()):
            key = table, memory, address
            if key in self._sizes_bytes:
                self._sizes_bytes.move_to_end(key)
                continue
            missed.append(index)
            self._sizes_bytes[key] = size_bytes
            self._free_bytes -= size_bytes
            while self._free_bytes < 0:
                self._free_bytes += self._sizes_bytes.popitem(last=False)[1]
        return pages[missed]
