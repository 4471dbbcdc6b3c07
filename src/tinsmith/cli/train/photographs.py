"""A pretrained classifier, taught the classes of a folder that has one subfolder of images for each."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tinsmith import api, nn
from tinsmith.cli import terminal
from tinsmith.cli.train.job import Examples, Job, Settings, annealed_adam, held_out
from tinsmith.errors import InputError
from tinsmith.ir.dtype import Array
from tinsmith.models.images import cropped, normalised, read_image
from tinsmith.models.pretrained import PretrainedClassifier
from tinsmith.saving import save_package

SUFFIXES = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|p[pg]m|hei[cf])", re.IGNORECASE)


def _visible(path: Path, folder: Path) -> bool:
    """Unzipping on another system leaves macOS's metadata as __MACOSX/ and as ._ files with the images' own names."""
    return not any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(folder).parts)


def images_under(folder: Path) -> list[Path]:
    """At any depth. Whatever is hidden or not named like an image is left out."""
    files = (path for path in sorted(folder.rglob("*")) if SUFFIXES.fullmatch(path.suffix) and path.is_file())
    return [path for path in files if _visible(path, folder)]


def list_images(folder: Path) -> dict[str, list[Path]]:
    """By class. A subfolder without images is left out."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --data takes one with a subfolder of images for each class.")
    classes = {}
    for subfolder in sorted(filter(Path.is_dir, folder.iterdir())):
        if _visible(subfolder, folder) and (images := images_under(subfolder)):
            classes[subfolder.name] = images
    if len(classes) < 2:
        raise InputError(f"{folder} needs a subfolder of images for each of at least two classes, not {list(classes)}.")
    return classes


def _read_all(classes: dict[str, list[Path]], convert: Callable[..., Array]) -> Examples:
    """One damaged download among thousands is named and passed over, rather than ending the run."""
    rows, labels = [], []
    for label, (name, paths) in enumerate(classes.items()):
        with terminal.progress(f"Reading {len(paths)} images of {name}"):
            for path in paths:
                try:
                    rows.append(convert(read_image(path)))
                    labels.append(label)
                except InputError as error:
                    terminal.error(f"Skipped {error}")
        if label not in labels:
            raise InputError(f"None of the images of the class {name!r} could be read.")
    return Examples(np.stack(rows), np.array(labels))


def prepare(
    network: PretrainedClassifier, checkpoint: Path | None, folder: Path, all_layers: bool, settings: Settings
) -> Job:
    classes = list_images(folder)
    preprocessing = network.load_from_pretrained(checkpoint).preprocessing
    head = nn.Linear(getattr(network, network._head).weight.shape[1], len(classes))
    crop, normalise = partial(cropped, preprocessing=preprocessing), partial(normalised, preprocessing=preprocessing)
    if all_layers:
        examples = _read_all(classes, crop)
    else:  # What reaches the last layer never changes, so it is computed once for each image.
        setattr(network, network._head, lambda features: features)
        with terminal.progress("Compiling"):
            body = api.compile(network, {"input": preprocessing.shape}, settings.threads)
        examples = _read_all(classes, lambda image: body.run({"input": normalise(crop(image)[None])})["output"][0])
    setattr(network, network._head, head)

    model, rate, steps, batch = (network, 0.0003, 100, 16) if all_layers else (head, 0.01, 1000, 64)
    steps, shapes = settings.steps or steps, {"input": (None, *preprocessing.shape[1:])}
    return Job(
        model,
        annealed_adam(nn.state.get_parameters(model), settings.rate or rate, steps),
        steps,
        settings.batch or batch,
        *held_out(examples, examples.Y, settings.seed),
        partial(save_package, network, shapes=shapes, labels=list(classes), preprocessing=preprocessing),
        transform=normalise if all_layers else None,
    )
