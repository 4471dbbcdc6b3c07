"""All that a run needs to go on exactly as if it had never stopped, in one safetensors file.

Version 1 holds the tensors of `named_state` but for the learning rate, which like every setting comes from the code,
and "history.losses" and "history.accuracies". Its metadata has "format", "version", "step", and "sampler": the state
of NumPy's global generator, as JSON.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinsmith.errors import InputError, ModelError
from tinsmith.nn import files
from tinsmith.nn.state import load_arrays
from tinsmith.tensor.storage import Storage
from tinsmith.train.step import LEARNING_RATE

FORMAT, VERSION = "tinsmith-checkpoint", "1"


class History(NamedTuple):
    """One entry per step, measured on its batch before the update. Accuracies need class labels."""

    losses: list[float]
    accuracies: list[float]


def _stored(state: Mapping[str, Storage]) -> dict[str, Storage]:
    return {name: tensor for name, tensor in state.items() if name != LEARNING_RATE}


def save(path: Path, state: Mapping[str, Storage], step: int, history: History) -> None:
    arrays = {name: tensor.value() for name, tensor in _stored(state).items()}
    for name, array in arrays.items():
        if np.isnan(array).any():
            raise InputError(f"{name} became NaN by step {step}, so {path} stays as it was. Lower the learning rate.")
    arrays |= {f"history.{name}": np.array(values, np.float32) for name, values in history._asdict().items()}
    sampler = json.dumps(np.random.get_state(legacy=False), default=np.ndarray.tolist)
    files.write_safetensors(arrays, path, {"format": FORMAT, "version": VERSION, "step": str(step), "sampler": sampler})


def load(path: Path, state: Mapping[str, Storage]) -> tuple[int, History]:
    """Restore `state` and NumPy's global generator, and give the steps taken with their history."""
    arrays, metadata = files.read_safetensors(path)
    if metadata.get("format") != FORMAT:
        raise ModelError(f"{path} is not a training checkpoint. Name another file, or load it with load_state_dict.")
    if metadata.get("version") != VERSION:
        raise ModelError(f"{path} is a checkpoint of version {metadata.get('version')}. Upgrade tinsmith to read it.")
    try:
        history = History(*(arrays.pop(f"history.{name}").tolist() for name in History._fields))
        step, sampler = int(metadata["step"]), json.loads(metadata["sampler"])
        np.random.RandomState().set_state(sampler)
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise ModelError(f"The checkpoint {path} is damaged ({error!r}).") from None
    try:
        load_arrays(_stored(state), arrays, strict=True)
    except ModelError as error:
        raise ModelError(f"{path} is a checkpoint of another model or optimiser. {error}") from None
    np.random.set_state(sampler)
    return step, history
