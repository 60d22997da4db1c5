import numpy as np
import pytest

import shardsim
from support import refusal


def run(**overrides):
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    # Core 0 holds the even ids' rows and core 1 the odd ones'. Each row is filled with its id.
    table = np.repeat(np.float32([*range(0, 16, 2), *range(1, 16, 2)])[:, None], 128, axis=1)
    return shardsim.simulate("csr_lookup", overrides=dotted, tensors={"table": table})


def test_the_worked_example():
    result = run()
    assert result.outputs["lookup"][:, 0].tolist() == [5 + 2 + 5, 0, 3, 2 + 7 + 4 + 3]
    table = result.ops["lookup"].tables["items"]
    assert (table.ids, table.unique_ids, table.rows_by_core) == (7, 6, [3, 3])
    assert result.ops["lookup"].dram_write_bytes == 4 * 512


def test_quantization_acts_on_rows_before_the_gain():
    levels = {
        f"ops__lookup__quantization_config_{k}": v
        for k, v in (("low", 0), ("high", 6), ("num_buckets", 3))
    }
    # The levels are 0, 3 and 6, so ids 2, 3 and 4 become 3, and 5 and 7 become 6.
    assert run(**levels).outputs["lookup"][:, 0].tolist() == [6 + 3 + 6, 0, 3, 3 + 6 + 3 + 3]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tensors__pointers__values": [0, 1, 2, 4, 7]}, "not one pointer per sample"),
        ({"tensors__pointers__values__1": 5}, "pointer 1 is 5, before its partition's start, 8"),
        ({"tensors__pointers__values__9": 33}, "past the 32 entries"),
        ({"tensors__pointers__values__7": 17}, "pointer 7 is 17"),
        ({"tensors__tokens__values__8": 8}, "id 8 at position 8 is out of range"),
        ({"tensors__samples__values__0": -1}, "use 0 to 1"),
        ({"tensors__tokens__values__0": 2**31 - 1}, "that is padding"),
        ({"tensors__gains__values": [1, 2]}, "one length"),
        ({"ops__lookup__input_size": 3}, "use 4"),
        ({"ops__lookup__num_minibatches_per_physical_sparse_core": 2}, "need 32"),
        ({"ops__lookup__quantization_config_num_buckets": 1}, "2 or more"),
        ({"ops__lookup__quantization_config_num_buckets": 4}, "is empty"),
        ({"hardware__chips": 2}, "set hardware.chips=1"),
        ({"hardware__sparse_cores__count": 0}, "has no sparse cores"),
        ({"hardware__sparse_cores__scratchpad_bytes": 1024}, "need a scratchpad of 4,096 B"),
    ],
)
def test_bad_operands_are_refused(change, words):
    assert words in refusal(run, **change)
