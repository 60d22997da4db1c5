"""What replay saves on equal layers and equal chips, in timing-only runs from YAML to report."""

from collections.abc import Iterator
from functools import partial

import shardsim
from speed.measuring import Figure, in_turns, matmul

LAYERS, CHIPS = 32, 8


def llama_layers() -> dict:
    """Returns the layer of `llama_decode` as a repeat, each round with weights of its own."""
    layer = shardsim.load_workload("llama_decode").document.data
    tensors = dict(layer["tensors"])
    block = {"op": "repeat", "times": LAYERS, "carry": {"x": "down"}, "ops": layer["ops"]}
    return layer | {"tensors": {"x": tensors.pop("x")}, "ops": {"l": block | {"tensors": tensors}}}


def figures() -> Iterator[Figure]:
    for name, workload in (("Llama 3 8B", llama_layers()), ("`mlp_layers`", "mlp_layers")):
        run = partial(shardsim.simulate, workload, timing_only=True)
        replayed_s, whole_s = in_turns(run, partial(run, replay=False), turns=5)
        detail = f"{replayed_s:.2f} s against {whole_s:.1f} s"
        work = f"{LAYERS} layers of {name}: replay, against none"
        yield Figure(work, whole_s / replayed_s, 8, None, detail)

    def llama(chips: int) -> dict:
        return {"extends": "llama_decode", "params": {"tokens": 32 * chips}}

    def square(chips: int) -> dict:
        return matmul("wormhole_n150", 2048 * chips, 2048, 2048)

    for name, workload in (("a Llama layer", llama), ("2048x2048x2048", square)):
        one_s, many_s = in_turns(*(partial(_on, workload(n), n) for n in (1, CHIPS)), turns=7)
        detail = f"{many_s:.2f} s against {one_s:.2f} s"
        yield Figure(f"{CHIPS} chips, each with {name}, over one", many_s / one_s, None, 2, detail)


def _on(workload: dict, chips: int) -> None:
    shardsim.simulate(workload, overrides={"hardware.chips": chips}, timing_only=True)
