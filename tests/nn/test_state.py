import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from tinsmith import Tensor, nn
from tinsmith.errors import InputError, ModelError
from tinsmith.nn.state import get_parameters, get_state_dict, load_state_dict, safe_load, safe_save
from tinsmith.tensor import random


def test_the_walk_takes_any_plain_object():
    @dataclass(slots=True)
    class Slotted:
        gain: Tensor

    shared = nn.Linear(2, 2, bias=False)
    model = SimpleNamespace(blocks=[shared, (Slotted(Tensor(1.0)), Tensor.relu)], heads={"again": shared})
    vars(model).update(itself=model, log=logging.getLogger("model"), library=np, table=np.ones(3), kind=nn.Linear)
    assert list(get_state_dict(model)) == ["blocks.0.weight", "blocks.1.0.gain", "heads.again.weight"]
    assert len(get_parameters(model)) == 2


def test_weights_that_are_loaded_over_are_never_drawn(monkeypatch):
    monkeypatch.delattr(random, "value_of")
    layer = nn.Linear(2, 1)
    load_state_dict(layer, {"weight": np.array([[1.0, 2.0]]), "bias": Tensor([3.0])})
    assert layer(Tensor([1.0, 1.0])).tolist() == [6]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"weight": np.ones((1, 2))}, "lack 'bias'"),
        ({"weight": np.ones((1, 2)), "bias": np.ones(1), "gain": np.ones(1)}, "also hold 'gain'"),
        ({"weight": np.ones((1, 2)), "bias": np.ones(4)}, r"'bias' is \[4\], but the model's is \[1\]"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(weights, message):
    layer = nn.Linear(2, 1)
    before = layer.weight.tolist()
    with pytest.raises(ModelError, match=message):
        load_state_dict(layer, weights)
    assert layer.weight.tolist() == before


def test_a_partial_load():
    layer = nn.Linear(2, 1)
    load_state_dict(layer, {"bias": [4], "other": [1]}, strict=False)
    assert layer.bias.tolist() == [4]


def test_files_keep_types_shapes_and_layouts(tmp_path):
    tensors = {
        "transposed": Tensor.arange(6.0).reshape(2, 3).T,
        "repeated": Tensor.ones(2, 2),
        "scalar": Tensor(7),
        "empty": Tensor.zeros(0, 3),
        "flags": Tensor([True, False]),
        "größe/半": Tensor([1.5], np.float16),
    }
    safe_save(tensors, tmp_path / "new" / "w.safetensors")
    loaded = safe_load(tmp_path / "new" / "w.safetensors")
    assert set(loaded) == set(tensors)
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(loaded[name].numpy(), tensor.numpy(), strict=True)


def test_bfloat16_from_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    save_file({"w": torch.tensor([[1.5, -3e30]], dtype=torch.bfloat16)}, tmp_path / "w")
    assert safe_load(tmp_path / "w")["w"].tolist() == torch.tensor([[1.5, -3e30]]).bfloat16().tolist()


def test_unreadable_and_unwritable_files(tmp_path):
    path = tmp_path / "w.safetensors"
    with pytest.raises(ModelError, match="No such file"):
        safe_load(path)
    safe_save({"w": Tensor.ones(100)}, path)
    for content in path.read_bytes()[:-10], b"", b"PK\x03\x04 a pickle in a zip":
        path.write_bytes(content)
        with pytest.raises(ModelError, match="cut off, damaged or not a safetensors file"):
            safe_load(path)
    with pytest.raises(InputError, match="Cannot write"):
        safe_save({}, path / "below a file")


def test_ctrl_c_or_a_kill_during_a_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "w.safetensors"
    safe_save({"w": Tensor([1.0])}, path)

    def interrupt(source, target):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        safe_save({"w": Tensor([2.0])}, path)
    assert list(tmp_path.iterdir()) == [path]

    script = "import os, sys, tinsmith as t; os.replace = lambda *_: os._exit(9); t.nn.state.safe_save({}, sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert safe_load(path)["w"].item() == 1
