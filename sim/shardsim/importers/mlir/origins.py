"""Says how a value depends on the file's constants, and why its numbers may be unknown."""

from dataclasses import dataclass, replace
from enum import Enum

from shardsim.tensors.dtypes import Array


class Loss(Enum):
    """Lists the reasons why a value's numbers are unknown, each as the start of a warning."""

    ELIDED = "The values of the constant at {place} are not in the file"
    UNREADABLE = "The values of the constant at {place} cannot be read as its type"
    TOO_LARGE = "The constant at {place} is too large for a YAML file"
    PASSED = "The constant at {place} passes through {through}, whose result is not computed"
    COMPUTED = "The values at {place} come from {through}, which is not modelled"


@dataclass(frozen=True, eq=False)
class Origin:
    """Holds the numbers of a value that depends on a constant, or the reason why they are lost."""

    place: str  # of the constant
    content: Array | Loss  # an array with no axes is a scalar or a splat
    through: str = ""  # the op that lost them

    def passed_through(self, op: str) -> "Origin":
        """Returns the origin of what `op` makes from this value."""
        if isinstance(self.content, Loss) and self.content is not Loss.PASSED:
            return self
        return replace(self, content=Loss.PASSED, through=op)
