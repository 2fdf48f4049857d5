import numpy as np
import pytest
import torch

from proattention._models.batching import Batcher

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA"), MemoryError(), RuntimeError("can't allocate memory: 9 bytes")],
)
@pytest.mark.parametrize("size", [10, 512])
def test_out_of_memory_shrinks_the_batch_for_good(error, size):
    batches = []

    def forward(items):
        batches.append(len(items))
        if len(items) > 3:
            raise error
        return np.array(items)

    assert Batcher(32, CPU).run(forward, range(40), [size] * 40).tolist() == list(range(40))
    assert batches == sorted(batches, reverse=True)
    assert 2 in batches


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("shapes differ")])
def test_other_errors_and_one_input_that_does_not_fit_are_raised(error):
    def forward(items):
        raise error

    with pytest.raises(type(error)):
        Batcher(32, CPU).run(forward, range(8), [1] * 8)


def test_batches_hold_inputs_of_like_size_and_results_keep_their_order():
    sizes = np.random.default_rng(0).integers(5, 300, 200).tolist()

    def forward(items):
        assert max(items) <= 1.08 * min(items)
        return np.array(items)

    assert Batcher(32, CPU).run(forward, sizes, sizes).tolist() == sizes
