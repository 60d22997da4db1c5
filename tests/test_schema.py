import json

import pytest
from jsonschema import Draft202012Validator

from shardsim.config.reading import read_document
from shardsim.config.shipped import shipped
from support import FILES, imported

FOLDERS = {"workload": "workloads", "hardware": "hw_configs", "sweep": "workloads/sweeps"}


@pytest.fixture
def validator(cli):
    def validator(*kind):
        schema = json.loads(cli("schema", *kind)[1])
        Draft202012Validator.check_schema(schema)
        return Draft202012Validator(schema)

    return validator


@pytest.mark.parametrize("kind", FOLDERS)
def test_every_shipped_file_is_valid_as_its_own_kind_alone(validator, kind):
    own, of_any = validator(kind), validator()
    for other, folder in FOLDERS.items():
        for path in shipped(folder).values():
            data = read_document(path).data
            of_any.validate(data)
            own.validate(data) if other == kind else None
            assert own.is_valid(data) == (other == kind), path


@pytest.mark.parametrize("name", ["profile.csv", "ttnn.mlir"])
def test_imported_workloads_are_valid(validator, tmp_path, name):
    validator("workload").validate(imported(tmp_path, FILES / name)[0])


@pytest.mark.parametrize(
    ("keys", "is_valid"),
    [
        ({"fidelity": "HiFi2", "program": "mcast_1d", "memory": "l1", "after": "x"}, True),
        ({"program": {"in0_block_w": "2*k", "grid": "8x8", "fused_activation": "relu"}}, True),
        (
            {"op": "transfer", "scripts": [{"cores": "all", "steps": ["barrier", {"delay": 1}]}]},
            True,
        ),
        ({"op": "matmull"}, False),
        ({"fidelity": "hifi5"}, False),
        ({"table": "t"}, False),
        ({"program": {"in0_blok_w": 2}}, False),
    ],
)
def test_an_op_has_the_keys_of_its_kind(validator, keys, is_valid):
    assert validator("workload").is_valid({"ops": {"y": {"op": "matmul"} | keys}}) == is_valid
