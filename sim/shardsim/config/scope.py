"""What the names in a workload's keys mean at the place where they are written."""

from collections.abc import Iterator, Mapping

from shardsim.config.expressions import Params


class Scope(Mapping[str, int | float]):
    """The params that a key may use, and the full names of the tensors and ops that it names.

    Outside any repeat a name is already full, which is all that this base class knows.
    """

    def __init__(self, params: Params) -> None:
        self._params = params

    def tensor_name(self, name: str) -> str:
        return name

    def op_names(self, name: str) -> list[str]:
        """Returns the ops that a name stands for. A repeat's name stands for several."""
        return [name]

    def __getitem__(self, name: str) -> int | float:
        return self._params[name]

    def __contains__(self, name: object) -> bool:
        return name in self._params

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)


def scope_of(context: object) -> Scope:
    """Returns the scope that a Pydantic validator was given as its context."""
    return context if isinstance(context, Scope) else Scope({})
