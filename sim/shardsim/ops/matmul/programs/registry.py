"""Lists every matmul program, and the `program` key that selects one."""

from typing import Annotated, Any, ClassVar, Literal

from shardsim.config.errors import InputError
from shardsim.config.model import one_of
from shardsim.ops.matmul.programs.base import MatmulRequest, Program
from shardsim.ops.matmul.programs.dram_sharded import DramSharded, DramShardedKeys
from shardsim.ops.matmul.programs.mcast_1d import Mcast1d, Mcast1dKeys
from shardsim.ops.matmul.programs.mcast_2d import Mcast2d, Mcast2dKeys
from shardsim.ops.matmul.programs.minimal import Minimal
from shardsim.ops.matmul.programs.reuse import Reuse, ReuseKeys

ProgramKind = Literal["dram_sharded", "mcast_1d", "mcast_2d", "reuse", "minimal"]

PROGRAMS: dict[ProgramKind, type[Program[Any]]] = {
    "dram_sharded": DramSharded,
    "mcast_1d": Mcast1d,
    "mcast_2d": Mcast2d,
    "reuse": Reuse,
    "minimal": Minimal,
}
FIELDS = {kind: {"kind", *program.key_class.model_fields} for kind, program in PROGRAMS.items()}


class ProgramKeys(Mcast2dKeys, Mcast1dKeys, ReuseKeys, DramShardedKeys):
    """Holds the keys of all programs, since a workload may give some and leave out the kind."""

    shorthand: ClassVar = "kind"

    kind: Annotated[ProgramKind, one_of(ProgramKind)] | None = None

    def program(self, request: MatmulRequest) -> Program[Any]:
        """Returns the program of this kind with these keys, all of which must be its own."""
        kind = self.kind
        assert kind is not None
        if foreign := self.model_fields_set - FIELDS[kind]:
            key = min(foreign)
            kinds = " or ".join(other for other in FIELDS if key in FIELDS[other])
            fix = f"remove it, or use kind: {kinds}"
            raise InputError(f"the {kind} program has no {key}", fix, ("program", key))
        return PROGRAMS[kind](request, self)
