"""Joins the TT-NN calls of tuned matmuls into one script."""

from collections.abc import Iterable

_HEAD = """\
import ttnn

# Make each input with ttnn.from_torch(values, device=device, **NAME_lhs), and so on.
# Then NAME_call(lhs, rhs) runs the matmul.
"""


def ttnn_script(calls: Iterable[str]) -> str:
    """Returns a script with each distinct call. A blank line after each ends it at a prompt too."""
    return "\n".join([_HEAD, *dict.fromkeys(calls)])
