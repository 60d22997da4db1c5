"""Writes the TT-NN statements that do one planned matmul, with the ops inserted to serve it."""

import math
from typing import Any

import numpy as np

from shardsim.exporters import ttnn_configs as configs
from shardsim.exporters.source import INDENT, Call, CallList, Code, comment, lines_of
from shardsim.ops.elementwise import Elementwise
from shardsim.ops.functions import Activation
from shardsim.ops.matmul.plan import MatmulPlan
from shardsim.ops.matmul.problem import LHS, OUT, RHS
from shardsim.ops.plan import OUTPUT
from shardsim.planning.graph import Task
from shardsim.tensors.layout import Layout
from shardsim.tensors.placement import Shape
from shardsim.tensors.tensor import Tensor

_OUT = Code("out")


class Body:
    """Holds the `lines` of a function, and the layout and keywords that make each of its inputs."""

    def __init__(self, task: Task, inserted: list[Task]) -> None:
        assert isinstance(task.plan, MatmulPlan)
        self.lines: list[str] = []
        self.inputs: dict[str, tuple[Layout, Call]] = {}
        self._task, self._problem = task, task.plan.split.problem
        self._sources = {
            each.tensors[OUTPUT]: each.tensors["input"] for each in inserted if not each.is_sequel
        }
        for each in (task, *inserted):
            for _, rule, fix, _ in each.broken_rules:
                self._say(f"TT-NN would refuse this as simulated, since {rule}; {fix}.")
        self._matmul(task.plan.split.numerics.activation)
        for each in inserted:
            if each.is_sequel:
                self._sequel(each)
        self.lines.append(f"{INDENT}return {_OUT}")

    def _matmul(self, activation: Activation | None) -> None:
        tensors, program = self._task.tensors, self._task.settings["program"]
        for port in ("lhs", "rhs", "bias", "init"):
            if port in tensors:
                self._bring(port, tensors[port])
        (lhs, transpose_a), (rhs, transpose_b) = self._matrices("lhs"), self._matrices("rhs")
        sizes, out = self._problem.sizes, tensors[OUTPUT].layout
        shape = (*np.broadcast_shapes(lhs, rhs), sizes["m"], sizes["n"])
        is_transposed = self._problem.maps[OUT] == "nm" and 1 not in shape[-2:]
        needs_reshape = not is_transposed and _significant(shape) != _significant(out.type.shape)
        # An activation comes after init, and the reuse program has no place for one.
        fuses = "init" not in tensors and program["kind"] != "reuse"
        memory = self._memory(out)
        product = self._product(
            activation if fuses else None,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            memory_config=configs.DRAM if is_transposed or needs_reshape else memory,
        )
        self._set(_OUT, product)
        if is_transposed:
            self._extra("transposed output")
            self._set(_OUT, Call("ttnn.transpose", _OUT, -2, -1, memory_config=memory))
        if needs_reshape:
            self._extra("vector output")
            self._set(_OUT, Call("ttnn.reshape", _OUT, out.type.shape, memory_config=memory))
        elif not is_transposed and shape != out.type.shape:  # which moves no bytes
            self._set(_OUT, Call("ttnn.reshape", _OUT, out.type.shape))
        after = CallList([configs.unary(activation)]) if activation and not fuses else None
        if "init" in tensors:
            self._extra("init")
            init, in_place = Code("init"), self._task.op.overwrites()
            place: dict[str, object] = (
                {"output_tensor": init} if in_place else {"memory_config": memory}
            )
            self._set(_OUT, Call("ttnn.add", _OUT, init, activations=after, **place))
        elif after:
            self._extra("activation in this program")
            self._set(_OUT, Call("ttnn.unary_chain", _OUT, after, memory_config=memory))

    def _product(
        self,
        activation: Activation | None,
        *,
        transpose_a: bool,
        transpose_b: bool,
        memory_config: Code | Call,
    ) -> Call:
        tensors, settings = self._task.tensors, self._task.settings
        program, bias = settings["program"], Code("bias") if "bias" in tensors else None
        is_minimal = program["kind"] == "minimal"
        fused = configs.unary(activation, in_program_config=not is_minimal) if activation else None
        keywords: dict[str, Any]
        if is_minimal:
            if transpose_b:  # and the program refuses a transposed lhs
                self._extra("transposed rhs in this program")
                self._set("rhs", Call("ttnn.transpose", Code("rhs"), -2, -1))
            function, config = "experimental.minimal_matmul", configs.program_config(program, None)
            keywords = {"bias_tensor": bias, "fused_activation": fused, "config": config}
        else:
            function = "linear" if bias else "matmul"
            keywords = {
                "bias": bias,
                "transpose_a": transpose_a or None,
                "transpose_b": transpose_b or None,
                "program_config": configs.program_config(program, fused),
            }
        return Call(
            f"ttnn.{function}",
            Code("lhs"),
            Code("rhs"),
            **keywords,
            compute_kernel_config=configs.compute_config(settings),
            dtype=configs.DTYPES[tensors[OUTPUT].type.dtype],
            memory_config=memory_config,
        )

    def _matrices(self, port: str) -> tuple[Shape, bool]:
        """Makes an input the stack of matrices that TT-NN needs.

        Returns its batch axes, and whether its matrices are transposed.
        """
        operand, side = (LHS, "m") if port == "lhs" else (RHS, "n")
        loops = self._problem.maps[operand].removeprefix("b")
        shape = self._task.tensors[port].layout.type.shape
        own, batch = shape[: -len(loops)], self._batch_for(port)
        matrix = tuple(self._problem.sizes[loop] for loop in loops)
        if loops == "k":  # one row, which stands for all the rows of lhs or columns of rhs
            loops, matrix = side + "k", (1, *matrix)
        padded = (*(1,) * len(batch), *_significant(own))[-len(batch) :] if batch else own
        wanted = (*(batch or own), *(self._problem.sizes[loop] for loop in loops))
        if (stack := (*padded, *matrix)) != shape:
            self._set(port, Call("ttnn.reshape", Code(port), stack))
        if stack != wanted:
            self._extra("such broadcast")
            counts = tuple(whole // size for whole, size in zip(wanted, stack, strict=True))
            self._set(port, Call("ttnn.repeat", Code(port), counts))
        return wanted[:-2], loops in ("km", "nk")

    def _batch_for(self, port: str) -> Shape:
        """Returns the batch axes that an input must have, or () if its own will do.

        TT-NN takes one rhs for all batches, or one lhs of the same rank as rhs, or equal batches.
        """
        lhs, rhs, out = self._problem.maps
        if self._problem.sizes["b"] == 1:
            return ()
        batch = self._task.tensors[OUTPUT].layout.type.shape[: 1 - len(out)]
        if "b" not in rhs:
            return batch if port == "lhs" else ()
        return (1,) * len(batch) if port == "lhs" and "b" not in lhs else batch

    def _sequel(self, task: Task) -> None:
        """Writes an op that finishes the output: a move, an activation or adding the bias."""
        so_far, *bias = (task.tensors[port] for port in task.context.names)
        out = task.tensors[OUTPUT].layout
        if not isinstance(task.op, Elementwise):
            self._move(_OUT, so_far.layout, out)
        elif bias:
            self._bring("bias", *bias)
            keywords = {"dtype": configs.DTYPES[out.type.dtype], "memory_config": self._memory(out)}
            self._set(_OUT, Call("ttnn.add", _OUT, Code("bias"), **keywords))
        else:
            chain = CallList([configs.unary(task.op.fn)])
            self._set(_OUT, Call("ttnn.unary_chain", _OUT, chain, memory_config=self._memory(out)))

    def _bring(self, port: str, tensor: Tensor) -> None:
        """Declares an input where it lies before this op, and moves it to where it is used."""
        source = self._sources.get(tensor, tensor)
        if source.placement.cuts != tensor.placement.cuts:
            self._say(f"The plan first moves {port} between chips, which is not shown.")
            source = tensor
        layout = source.layout
        keywords = Call(
            "dict",
            dtype=configs.DTYPES[layout.type.dtype],
            layout=configs.pages(layout),
            memory_config=self._memory(layout),
        )
        self.inputs[port] = layout, keywords
        if source is not tensor:
            self._move(Code(port), layout, tensor.layout)

    def _move(self, variable: Code, before: Layout, after: Layout) -> None:
        """Writes a reshard. It changes pages while interleaved, as row shards may cut tiles."""
        if before.tiled != after.tiled:
            if before.sharded:
                self._set(variable, Call("ttnn.to_memory_config", variable, configs.DRAM))
            memory = configs.DRAM if after.sharded else self._memory(after)
            pages = configs.pages(after)
            self._set(variable, Call("ttnn.to_layout", variable, pages, memory_config=memory))
        if before.tiled == after.tiled or after.sharded:
            self._set(variable, Call("ttnn.to_memory_config", variable, self._memory(after)))

    def _memory(self, layout: Layout) -> Code | Call:
        if configs.lacks_memory_config(layout):
            self._say("TT-NN cannot shard DRAM in blocks, so interleaved DRAM stands in for that.")
        return configs.memory_config(layout, self._task.context.floor)

    def _extra(self, feature: str) -> None:
        self._say(f"TT-NN's matmul has no {feature}, so this op is extra and was not simulated.")

    def _say(self, text: str) -> None:
        self.lines += comment(text, INDENT)

    def _set(self, variable: str, call: Call) -> None:
        self.lines += lines_of(f"{variable} = ", call, INDENT)


def _significant(shape: Shape) -> Shape:
    """Returns a shape without its leading axes of size 1."""
    return tuple(size for axis, size in enumerate(shape) if math.prod(shape[: axis + 1]) > 1)
