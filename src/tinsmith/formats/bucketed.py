"""A package with a graph for each bucket, over one copy of the weights. See docs/packages.md.

Its first bucket is also its plain graph, so a reader that knows nothing of buckets gets a whole and correct model.
"""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from typing import Any

import safetensors.numpy

from tinsmith.errors import InputError, ModelError
from tinsmith.formats import archive, graphs, package
from tinsmith.formats.buckets import Bucket, parse_buckets
from tinsmith.formats.records import from_json
from tinsmith.ir import Graph
from tinsmith.ir.dtype import Array
from tinsmith.ir.op import Data

_ALIGNMENT = 64


@dataclass(frozen=True)
class Bucketed:
    """`arrays` are stored under their names even if no graph reads them. `decider` is JSON for `tinsmith.decide`."""

    buckets: tuple[Bucket, ...]
    graph: Callable[[Bucket], Graph]
    arrays: Mapping[str, Array] = field(default_factory=dict)
    tokenizer: str | None = None
    decider: Any = None


def _member_names(buckets: tuple[Bucket, ...]) -> dict[Bucket, str]:
    return {bucket: f"buckets/{bucket}.json" for bucket in buckets} | {buckets[0]: archive.GRAPH}


def write(model: Bucketed, path: str | PathLike[str]) -> None:
    package.check_name(path)
    buckets, arrays = parse_buckets(model.buckets), graphs.Arrays()
    for name, array in sorted(model.arrays.items()):
        arrays.name(Data(array, name))
    members = {
        name: archive.compact(graphs.encode(model.graph(bucket), arrays))
        for bucket, name in _member_names(buckets).items()
    }
    if model.tokenizer is not None:
        members[archive.TOKENIZER] = model.tokenizer.encode()
    manifest = {"format": archive.FORMAT, "version": archive.VERSION}
    manifest |= {"inputs": package.describe_inputs(model.graph(buckets[0]), ()), "buckets": list(map(str, buckets))}
    manifest |= {"tokenizer": model.tokenizer is not None, "decider": model.decider}
    text = json.dumps(manifest, indent=1).encode()
    # Spaces after the manifest put the weights, which come next, where mapped arrays are aligned.
    text += b" " * (-(len(text) + archive.header_bytes(archive.MANIFEST, archive.WEIGHTS)) % _ALIGNMENT)
    archive.write(path, {archive.MANIFEST: text, archive.WEIGHTS: safetensors.numpy.save(arrays.named), **members})


def has_buckets(path: str | PathLike[str]) -> bool:
    with archive.loading(path), zipfile.ZipFile(path) as opened:
        return "buckets" in archive.manifest_of(opened)


def read(path: str | PathLike[str]) -> Bucketed | None:
    """None for a package without buckets. Every checksum is tested now, but a graph is built when asked for."""
    with archive.loading(path), zipfile.ZipFile(path) as opened:
        manifest = archive.manifest_of(opened)
        if "buckets" not in manifest:
            return None
        buckets = parse_buckets(from_json(tuple[str, ...], manifest["buckets"]))
        names = _member_names(buckets)
        if (
            sum(archive.checked_info(opened, name).file_size for name in names.values())
            > archive.MAX_BYTES[archive.GRAPH]
        ):
            raise ModelError(f"its graphs are past the limit of {archive.MAX_BYTES[archive.GRAPH] >> 20} MiB")
        texts = {bucket: archive.member(opened, name) for bucket, name in names.items()}
        tokenizer = archive.member(opened, archive.TOKENIZER).decode() if manifest["tokenizer"] else None
        stored = archive.mapped_weights(opened)
        data = package.as_data(stored)

    @cache
    def graph(bucket: Bucket) -> Graph:
        if bucket not in texts:
            raise InputError(f"{path} has no bucket {bucket}. Its buckets: {', '.join(map(str, buckets))}.")
        with archive.loading(path):
            return graphs.decode(json.loads(texts[bucket]), data)

    named = {name: array for name, array in stored.items() if not name.startswith(graphs.UNNAMED)}
    return Bucketed(buckets, graph, named, tokenizer, manifest.get("decider"))
