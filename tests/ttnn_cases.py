"""Small matmuls, each called `y`, that between them need every form of a TT-NN call."""

from shardsim.exporters.ttnn_calls import ttnn_calls
from shardsim.planning.passes import prepare
from shardsim.report.ttnn_script import ttnn_script


def matmul(lhs=(64, 128), rhs=(128, 96), hardware="wormhole_n150", **keys):
    """Each operand is a shape or a tensor's keys, and is named for its port."""
    operands = {"lhs": lhs, "rhs": rhs} | {k: keys.pop(k) for k in ("bias", "init") if k in keys}
    tensors = {
        port: {"dtype": "bf16"} | (each if isinstance(each, dict) else {"shape": list(each)})
        for port, each in operands.items()
    }
    op = {"op": "matmul"} | {port: port for port in operands} | keys
    return {"hardware": hardware, "tensors": tensors, "ops": {"y": op}}


def placed(*shape, dtype="bf16", **memory):
    return {"shape": list(shape), "dtype": dtype, "memory": memory}


def script_of(workload):
    return ttnn_script(ttnn_calls(prepare(workload)).values())


RELU = {"kind": "mcast_2d", "fused_activation": "relu"}
FORMS = {
    "plain": matmul(),
    "bias": matmul(bias=(96,), program=RELU),
    "transposed lhs": matmul((128, 64), indexing_maps="km,kn->mn"),
    "transposed rhs": matmul(rhs=(96, 128), indexing_maps="mk,nk->mn"),
    "transposed output": matmul(rhs=(128, 64), indexing_maps="mk,kn->nm", bias=(64,)),
    "init": matmul(init=(64, 96), bias=(96,), program=RELU),
    "init in place": matmul(init=(64, 96), in_place=True),
    "transposed init": matmul(init=(96, 64), indexing_maps="mk,kn->nm"),
    "broadcast lhs": matmul((128,), init=(64, 96), indexing_maps="k,kn->mn"),
    "broadcast rhs": matmul(rhs=(128,), init=(64, 96), indexing_maps="mk,k->mn"),
    "a row for each batch": matmul((3, 128), init=(3, 64, 96), indexing_maps="bk,kn->bmn"),
    "batches from init alone": matmul(init=(3, 64, 96), indexing_maps="mk,kn->bmn"),
    "batches": matmul((3, 64, 128), (3, 128, 96)),
    "one rhs": matmul((3, 64, 128), indexing_maps="bmk,kn->bmn"),
    "one lhs": matmul(rhs=(3, 128, 96), indexing_maps="mk,bkn->bmn"),
    "rank 4": matmul((2, 3, 64, 128), (2, 3, 128, 96)),
    "rank 4 by rank 2": matmul((2, 3, 64, 128)),
    "rank 4 by rank 3": matmul((1, 3, 64, 128), (3, 128, 96)),
    "some batch axes broadcast": matmul((2, 1, 64, 128), (3, 128, 96)),
    "vector by matrix": matmul((128,)),
    "matrix by vector": matmul(rhs=(128,)),
    "vector by batches": matmul((128,), (3, 128, 96)),
    "batches by vector": matmul((3, 64, 128), (128,)),
    "dot product": matmul((128,), (128,)),
    "a bias that is no row": matmul(bias=(64, 1), program=RELU),
    "reuse": matmul((3, 64, 128), (3, 128, 96), bias=(96,), program=RELU | {"kind": "reuse"}),
    "minimal": matmul(bias=(96,), program=RELU | {"kind": "minimal"}),
    "minimal, transposed": matmul(rhs=(96, 128), indexing_maps="mk,nk->mn", program="minimal"),
    "moved": matmul(
        placed(32, 128, buffer="dram"),
        program="dram_sharded",
        lhs_memory={"layout": "width_sharded", "shards": 4},
        result_memory={"layout": "width_sharded", "shards": 3},
        memory="dram",
    ),
    "moved into rows": matmul(result_memory="l1", memory={"pages": "rows"}),
    "leading ones": matmul((1, 1, 64, 128), (1, 1, 128, 96)),
    "ragged": matmul((33, 70), (70, 5)),
    "rows": matmul(placed(64, 128, pages="rows")),
    "rows in shards": matmul(rhs=placed(128, 96, pages="rows", layout="height_sharded", shards=8)),
}
