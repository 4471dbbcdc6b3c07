"""A model in one file: a zip archive of a manifest, a portable graph and safetensors weights. See docs/packages.md."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.numpy

from tinsmith.emit.apps.preprocessing import Preprocessing
from tinsmith.emit.files import write_whole
from tinsmith.errors import InputError, ModelError
from tinsmith.formats import graphs
from tinsmith.formats.records import from_json, to_json
from tinsmith.ir import Graph
from tinsmith.ir.dtype import FLOAT32, SUPPORTED
from tinsmith.ir.op import Data

SUFFIX = ".tinsmith"
FORMAT, VERSION = "tinsmith-package", 1
MANIFEST, GRAPH, WEIGHTS = "manifest.json", "graph.json", "weights.safetensors"
MAX_BYTES = {MANIFEST: 16 << 20, GRAPH: 128 << 20, WEIGHTS: 8 << 30}


@dataclass(frozen=True)
class Package:
    """`graph(batch)` is the model with that first size for the inputs in `batched`."""

    graph: Callable[[int], Graph]
    batched: frozenset[str] = frozenset()
    labels: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None


def is_package(path: str | PathLike[str]) -> bool:
    return Path(path).suffix.lower() == SUFFIX


def check_name(path: str | PathLike[str]) -> None:
    if not is_package(path):
        raise InputError(f"A package goes to a file that ends in {SUFFIX}, not {str(path)!r}.")


def _inputs(graph: Graph, batched: Collection[str]) -> dict[str, Any]:
    return {
        name: {"shape": [None, *node.shape[1:]] if name in batched else list(node.shape), "dtype": node.dtype.name}
        for name, node in zip(graph.input_names, graph.inputs, strict=True)
    }


def _misfit(graph: Graph, labels: Sequence[str] | None, preprocessing: Preprocessing | None) -> str | None:
    """The classify program sizes its arrays by the labels and the preprocessing, so they must be the graph's."""
    outputs = [list(node.shape) for node in graph.outputs.values()]
    if labels is not None and [shape[-1:] for shape in outputs] != [[len(labels)]]:
        return f"{len(labels)} labels do not fit outputs of shapes {outputs}"
    inputs = [(node.shape[1:], node.dtype) for node in graph.inputs]
    if preprocessing is not None and inputs != [(preprocessing.shape[1:], FLOAT32)]:
        return (
            f"the preprocessing gives one float32 input of {list(preprocessing.shape)}, which the model does not take"
        )
    return None


def write(package: Package, path: str | PathLike[str]) -> None:
    """The same package always gives the same bytes."""
    check_name(path)
    arrays = graphs.Arrays()
    if package.batched:
        description = graphs.encode_for_any_batch(package.graph, arrays)
    else:
        description = graphs.encode(package.graph(1), arrays)
    try:
        graph = graphs.decode(description, {name: Data(array, name) for name, array in arrays.named.items()})
    except ModelError as error:
        raise ModelError(f"The model cannot be stored: {error}.") from None
    if fault := _misfit(graph, package.labels, package.preprocessing):
        raise InputError(f"The package was not written: {fault}.")
    manifest = {"format": FORMAT, "version": VERSION, "inputs": _inputs(graph, package.batched)}
    manifest |= {"labels": to_json(package.labels), "preprocessing": to_json(package.preprocessing)}
    members = {
        MANIFEST: json.dumps(manifest, indent=1).encode(),
        GRAPH: json.dumps(description, separators=(",", ":")).encode(),
        WEIGHTS: safetensors.numpy.save(arrays.named),
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            if len(data) > MAX_BYTES[name]:
                raise ModelError(f"The model cannot be stored: {_too_large(name)}.")
            archive.writestr(zipfile.ZipInfo(name), data)
    write_whole(Path(path), [content.getvalue()])


def _too_large(name: str) -> str:
    return f"its {name} is past the limit of {MAX_BYTES[name] >> 20:,} MiB"


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """zipfile checks the CRC-32."""
    if name not in archive.namelist():
        raise ModelError(f"it has no {name}")
    info = archive.getinfo(name)
    if info.file_size > MAX_BYTES[name]:
        raise ModelError(_too_large(name))
    if name == WEIGHTS and info.compress_type != zipfile.ZIP_STORED:
        raise ModelError(f"its {name} is compressed. Store it as it is, with zip -0")
    with archive.open(info) as member:
        return member.read(info.file_size + 1)


def _manifest(archive: zipfile.ZipFile) -> Mapping[str, Any]:
    manifest = json.loads(_member(archive, MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModelError(f"its {MANIFEST} is not that of a tinsmith package")
    if (version := from_json(int, manifest.get("version"))) != VERSION:
        raise ModelError(f"it is of version {version}, and this release reads version {VERSION}. Upgrade tinsmith")
    return manifest


def _unpacked(archive: zipfile.ZipFile) -> Package:
    manifest = _manifest(archive)
    description = json.loads(_member(archive, GRAPH))
    arrays = {name: Data(array, name) for name, array in safetensors.numpy.load(_member(archive, WEIGHTS)).items()}
    if odd := [name for name, data in arrays.items() if data.array.dtype not in SUPPORTED]:
        raise ModelError(f"the type of {odd[0]!r} is not supported")
    single = graphs.decode(description, arrays)
    declared = manifest["inputs"]
    batched = frozenset(name for name in single.input_names if declared[name]["shape"][:1] == [None])

    def graph(batch: int) -> Graph:
        try:
            return single if batch == 1 else graphs.decode(description, arrays, batch)
        except ModelError as error:
            raise InputError(f"The package cannot take a batch of {batch}: {error}.") from None

    if declared != _inputs(single, batched):
        raise ModelError("its manifest and its graph have different inputs")
    labels = from_json(tuple[str, ...] | None, manifest.get("labels"))
    preprocessing = from_json(Preprocessing | None, manifest.get("preprocessing"))
    if fault := _misfit(single, labels, preprocessing):
        raise ModelError(fault)
    return Package(graph, batched, labels, preprocessing)


def read(path: str | PathLike[str]) -> Package:
    """Nothing in the file is run, unpickled or extracted."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _unpacked(archive)
    except (ModelError, InputError) as error:
        fault = str(error).rstrip(".")
    except OSError as error:
        fault = error.strerror or str(error)
    except (zipfile.BadZipFile, zlib.error, EOFError, safetensors.SafetensorError) as error:
        fault = f"it is cut off, damaged or not a package ({error})"
    except (ValueError, KeyError, TypeError, RuntimeError) as error:  # From JSON, and from zip features it never has.
        fault = f"it is damaged ({error!r})"
    raise ModelError(f"Cannot load the package {path}: {fault}.")
