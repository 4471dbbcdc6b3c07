import shutil
from pathlib import Path

import numpy as np
import pytest
from small_classifier import X, Y, fresh, values

from tinsmith import Tensor, nn
from tinsmith.errors import InputError, ModelError
from tinsmith.nn import files
from tinsmith.train import train

VERSION_1 = (
    Path(__file__).parent / "fixtures" / "checkpoint-v1.safetensors"
)  # `fresh()` after 5 steps. Never rewrite it.


def test_an_interrupted_run_resumes_bit_for_bit(tmp_path):
    model, optimizer = fresh()
    history, expected = train(model, X, Y, optimizer, 30), values(model)
    calls = iter(range(17))

    def interrupt(batch):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return batch

    path = tmp_path / "run.safetensors"
    model, optimizer = fresh()
    with pytest.raises(KeyboardInterrupt):
        train(model, X, Y, optimizer, 30, checkpoint=path, checkpoint_every=7, transform=interrupt)
    assert files.read_safetensors(path)[1]["step"] == "14"
    for _ in range(2):  # The second time, there is nothing left to do but load.
        model, optimizer = fresh(seed=99)
        assert train(model, X, Y, optimizer, 30, checkpoint=path) == history
        assert values(model) == expected


def test_version_1_still_resumes(tmp_path):
    model, optimizer = fresh()
    expected = train(model, X, Y, optimizer, 10)
    model, optimizer = fresh(seed=99)
    path = shutil.copy(VERSION_1, tmp_path)
    assert train(model, X, Y, optimizer, 10, checkpoint=path).losses == pytest.approx(expected.losses, rel=1e-4)


def test_after_divergence_the_run_resumes_at_a_lower_rate(tmp_path):
    def run(rate, steps):
        layer = nn.Linear(4, 1)
        optimizer = nn.optim.SGD(nn.state.get_parameters(layer), rate)
        return train(layer, X, X[:, :1], optimizer, steps, lossfn=Tensor.mse_loss, checkpoint=tmp_path / "run")

    first = run(0.1, 5).losses
    with pytest.raises(InputError, match="Lower the learning rate"):
        run(1e6, 50)
    resumed = run(0.1, 50).losses
    assert resumed[:5] == first
    assert resumed[-1] < 1e-4


def test_weights_that_turn_nan_are_not_saved(tmp_path):
    w = Tensor.zeros(4, 1)
    options = {"lossfn": lambda output, _: output.square().sum().sqrt(), "checkpoint": tmp_path / "r"}
    with pytest.raises(InputError, match="became NaN by step 1"):
        train(lambda x: x @ w, X, Y, nn.optim.SGD([w]), 1, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("metadata", "dropped", "message"),
    [
        ({"format": "pt"}, None, "not a training checkpoint"),
        ({"version": "2"}, None, "version 2"),
        ({"sampler": "{}"}, None, "damaged"),
        ({}, "history.losses", "damaged"),
        ({}, "optimizer.mean.head.bias", "another model or optimiser.* lack 'optimizer.mean.head.bias'"),
    ],
)
def test_a_file_that_does_not_fit_is_left_alone(tmp_path, metadata, dropped, message):
    arrays, original = files.read_safetensors(VERSION_1)
    arrays.pop(dropped, None)
    files.write_safetensors(arrays, path := tmp_path / "run", original | metadata)
    model, optimizer = fresh()
    before = path.read_bytes(), values(model), np.random.get_state()[1].tolist()
    with pytest.raises(ModelError, match=message):
        train(model, X, Y, optimizer, 10, checkpoint=path)
    assert (path.read_bytes(), values(model), np.random.get_state()[1].tolist()) == before
