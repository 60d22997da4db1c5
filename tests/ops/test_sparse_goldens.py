"""Against buffers that TensorFlow's and JAX's own preprocessors made."""

import numpy as np
import pytest

import shardsim
from support import load_case

ARRAYS = ("row_pointers", "sorted_sample_ids", "sorted_token_ids", "sorted_gains")
SCALARS = ("input_size", "num_minibatches_per_physical_sparse_core")
SCALARS += tuple(f"quantization_config_{part}" for part in ("low", "high", "num_buckets"))
TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


@pytest.fixture(params=range(1, 13))
def path(request, reference_data):
    return next((reference_data / "golden/sparsecore").glob(f"{request.param:02}_*.npz"))


def hardware(case, **sparse):
    sparse_cores = {"count": case["num_sc_per_device"]} | sparse
    return {"extends": "reference", "chips": case["num_devices"], "sparse_cores": sparse_cores}


def csr_workload(path, case):
    operands = (*ARRAYS, "embedding_table", *SCALARS)
    op = {"op": "sparse_dense_matmul_csr", "layout": case["layout"], "table_name": "items"}
    return {
        "tensors": {key: {"file": str(path)} for key in (*operands, "activation_gradients")},
        "ops": {"y": op | {key: key for key in operands}},
    }


def bag_op(case):
    features = {
        f"f{i}": {"table": f"table{table}"}
        | {key: f"f{i}_{key}" for key in ("ids", "weights", "row_splits")}
        for i, table in enumerate(case["feature_table"])
    }
    op = {"op": "embedding_bag", "features": features, "combiner": case["combiner"]}
    op |= {
        key: case[key]
        for key in ("max_ids_per_partition", "max_unique_ids_per_partition", "layout")
    }
    data = {name: case[name] for feature in features.values() for name in feature.values()}
    return op | {"on_overflow": "drop" if case["allow_id_dropping"] else "minibatch"}, data


@pytest.mark.parametrize("options", [{}, {"multicast_rows": True, "cache_bytes": 4096}])
def test_csr_activations(path, options):
    case = load_case(path)
    result = shardsim.simulate(csr_workload(path, case), hardware(case, **options))
    np.testing.assert_allclose(result.outputs["y"], case["expected_activations"], **TOLERANCE)
    assert result.ops["y"].error.max_abs < 1e-5
    assert list(result.ops["y"].tables) == ["items"]
    assert (result.ops["y"].chip_link_bytes > 0) == (case["num_devices"] > 1)


def test_csr_gradient(path):
    case = load_case(path)
    workload = csr_workload(path, case)
    optimizer = {"kind": "sgd", "learning_rate": 1}
    workload["ops"]["step"] = {
        "op": "embedding_update",
        "lookup": "y",
        "grad": "activation_gradients",
        "optimizer": optimizer,
    }
    result = shardsim.simulate(workload, hardware(case))
    gradient = case["embedding_table"] - result.outputs["step"]
    np.testing.assert_allclose(gradient, case["expected_table_gradient"], **TOLERANCE)
    assert result.ops["step"].error.max_abs < 1e-5


def test_bags_from_raw_ids(path):
    case = load_case(path)
    op, data = bag_op(case)
    result = shardsim.simulate(
        {"ops": {"y": op | {"save_buffers": True}}}, hardware(case), tensors=data
    )
    assert (
        sum(table.dropped_ids for table in result.ops["y"].tables.values())
        == case["dropped_id_count"]
    )
    for name in op["features"] if not case["quantization_config_num_buckets"] else ():
        np.testing.assert_allclose(
            result.outputs[f"y.{name}"], case[f"{name}_expected"], **TOLERANCE
        )
    if case["num_minibatches_per_physical_sparse_core"] > 1:
        return  # any split into minibatches is valid, and the libraries differ

    regions = case["num_sc_per_device"] if case["layout"] == "per_core" else 1
    for key in ARRAYS:
        shape = (case["num_devices"], regions, -1)
        ours, theirs = result.outputs[f"y.{key}"].reshape(shape), case[key].reshape(shape)
        marker = case["sorted_token_ids" if key == "sorted_gains" else key].reshape(shape)
        defined = (marker != -1) & ((marker != 2**31 - 1) | (key != "sorted_gains"))
        length = ours.shape[-1]
        assert not defined[..., length:].any()
        assert (marker[..., length - 1] != -1).any()  # nothing is allocated beyond what is defined
        np.testing.assert_allclose(
            ours[defined[..., :length]], theirs[defined], rtol=1e-6 * (key == "sorted_gains")
        )
