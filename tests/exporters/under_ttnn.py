"""Runs printed calls under the real `ttnn`, in the interpreter that has it. No device is opened.

It reads cases from one JSON file, and writes what the wheel made of each to another. Only device
ops are replaced. Each first checks its arguments against the real op's signature, and gives its
result a real `TensorSpec`, which checks shards against the shape.
"""

import ast
import json
import re
import sys
import traceback
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path

import numpy as np
import ttnn

from ttnn_stand_ins import OPS


class Tensor:
    def __init__(self, values, dtype, layout, memory_config):
        self.values, self.dtype, self.layout, self.memory = values, dtype, layout, memory_config
        memory = memory_config.memory_layout, memory_config.shard_spec, memory_config.buffer_type
        ttnn.TensorSpec(ttnn.Shape(list(values.shape)), dtype, layout, *memory)


def signatures(op):
    """Yields each overload of a bound C++ function, with its annotations as text."""
    for text, *_ in op.function.__call__.__nb_signature__:
        arguments = ast.parse(re.sub(r"\\=?\d+", "None", text) + ": ...").body[0].args
        required = len(arguments.args) - len(arguments.defaults)
        listed = [
            (each, Parameter.POSITIONAL_OR_KEYWORD, index >= required)
            for index, each in enumerate(arguments.args)
        ]
        listed += [
            (each, Parameter.KEYWORD_ONLY, default is not None)
            for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        ]
        yield Signature(
            Parameter(
                each.arg,
                kind,
                default=None if optional else Parameter.empty,
                annotation=ast.unparse(each.annotation),
            )
            for each, kind, optional in listed[1:]
        )


def accepts(signature, arguments, keywords):
    try:
        bound = signature.bind(*arguments, **keywords).arguments
    except TypeError:
        return False
    names = {"list": "Sequence", "tuple": "Sequence"}
    kinds = {key: type(value).__name__ for key, value in bound.items()}
    return all(
        re.search(rf"\b{names.get(kind, kind)}\b", signature.parameters[key].annotation)
        for key, kind in kinds.items()
    )


def described(value):
    """Returns an argument as JSON, by what the wheel's own object says of itself."""
    if isinstance(value, Tensor):
        return described(value.memory) | {
            "dtype": value.dtype.name,
            "pages": value.layout.name,
            "shape": list(value.values.shape),
        }
    if isinstance(value, ttnn.MemoryConfig):
        found = {"buffer": value.buffer_type.name, "layout": value.memory_layout.name}
        if shards := value.shard_spec:
            by_rows = shards.orientation == ttnn.ShardOrientation.ROW_MAJOR
            cores = ttnn.corerange_to_cores(shards.grid, None, by_rows)
            found |= {"cores": described(cores), "shard": shards.shape, "by_rows": by_rows}
        return found
    if isinstance(value, ttnn.CoreCoord):
        return [value.x, value.y]
    if isinstance(value, ttnn.UnaryWithParam):
        return [value.op_type.name, *value.params]
    if isinstance(value, list | tuple):
        return [described(each) for each in value]
    if (name := type(value).__name__).endswith("Config"):
        fields = [key for key, each in vars(type(value)).items() if isinstance(each, property)]
        return {"class": name} | {key: described(getattr(value, key)) for key in fields}
    return value if isinstance(value, int | float | None) else getattr(value, "name", str(value))


def stand_in(name, real, calls, *arguments, **keywords):
    if not any(accepts(each, arguments, keywords) for each in signatures(real)):
        raise TypeError(f"no overload of {name} takes {list(keywords)}")
    first, last = arguments[0], arguments[-1]
    like = keywords.get("output_tensor", first)
    unwrapped = {key: getattr(each, "values", each) for key, each in keywords.items()}
    result = Tensor(
        OPS[name](*(getattr(each, "values", each) for each in arguments), **unwrapped),
        keywords.get("dtype", like.dtype),
        last if name == "to_layout" else first.layout,
        last if name == "to_memory_config" else keywords.get("memory_config", like.memory),
    )
    given = {key: described(each) for key, each in keywords.items()}
    calls.append({"op": name, "arguments": described(arguments), "out": described(result)} | given)
    return result


def run(source, shapes, calls):
    names = {}
    exec(source, names)
    inputs = {port: Tensor(np.zeros(shape), **names[f"y_{port}"]) for port, shape in shapes.items()}
    calls.clear()
    out = names["y_call"](**inputs)
    found = {port: described(each) for port, each in inputs.items()}
    return found | {"calls": list(calls), "out": described(out)}


def main(cases_file, results_file):
    calls, results = [], {}
    for name in OPS:
        home = ttnn.experimental if name == "minimal_matmul" else ttnn
        setattr(home, name, partial(stand_in, name, getattr(home, name), calls))
    for name, case in json.loads(cases_file.read_text()).items():
        try:
            results[name] = run(**case, calls=calls)
        except Exception:
            results[name] = {"error": traceback.format_exc() + case["source"]}
    kernel = "ttnn/cpp/ttnn/operations/matmul/device/kernels/compute/bmm_fused_activation.hpp"
    functions = ("selu", "softplus", "hardtanh", "sigmoid")
    facts = {
        "kernel": (Path(ttnn.__file__).parent / kernel).read_text(),
        "parameters": {
            name: list(next(signatures(getattr(ttnn, name))).parameters)[1:3] for name in functions
        },
    }
    results_file.write_text(json.dumps({"cases": results} | facts))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
