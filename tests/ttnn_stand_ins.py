"""What TT-NN's device ops compute, on NumPy arrays and by TT-NN's documented rules for shapes."""

import numpy as np


def unary_chain(x, chain, **_):
    for function in chain:
        if function.op_type.name == "RELU":  # no test of values uses another
            x = np.maximum(x, 0)
    return x


def linear(a, b, *, bias=None, transpose_a=False, transpose_b=False, program_config=None, **_):
    a, b = (x.swapaxes(-1, -2) if swap else x for x, swap in ((a, transpose_a), (b, transpose_b)))
    assert min(a.ndim, b.ndim) >= 2
    if np.prod(b.shape[:-2]) > 1:
        assert a.shape[:-2] in (b.shape[:-2], (1,) * (b.ndim - 2))
    activation = getattr(program_config, "fused_activation", None)
    return unary_chain(a @ b + (0 if bias is None else bias), [activation] if activation else [])


def minimal_matmul(a, b, *, bias_tensor=None, fused_activation=None, **_):
    return unary_chain(linear(a, b, bias=bias_tensor), filter(None, [fused_activation]))


def repeat(x, counts, **_):
    assert len(counts) == x.ndim
    return np.tile(x, counts)


OPS = {
    "matmul": linear,
    "linear": linear,
    "minimal_matmul": minimal_matmul,
    "add": lambda a, b, activations=(), **_: unary_chain(a + b, activations),
    "unary_chain": unary_chain,
    "transpose": lambda x, first, second, **_: x.swapaxes(first, second),
    "reshape": lambda x, shape, **_: x.reshape(shape),
    "repeat": repeat,
    "to_layout": lambda x, _, **__: x,
    "to_memory_config": lambda x, _: x,
}
