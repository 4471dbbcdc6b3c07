"""Examples in an .npz file, as arrays with one row each.

Version 1. Examples of one kind, without targets, are just their arrays. Otherwise a member "tinsmith.json" has the
"format", the "version" and the "kinds", each with its "targets" and, by name, its "arrays": the member and the type.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tinsmith.emit.files import write_whole
from tinsmith.errors import InputError
from tinsmith.formats.example_log.layout import Example, type_from, type_text

FORMAT, VERSION, MANIFEST = "tinsmith-examples", 1, "tinsmith.json"
MAX_BYTES = 4 << 30  # Of all arrays, unpacked.


def write(stacks: Sequence[Example], path: Path) -> None:
    content, kinds = io.BytesIO(), []
    plain = len(stacks) < 2 and not any(stack.targets for stack in stacks)
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for index, stack in enumerate(stacks):
            arrays = {}
            for position, (name, array) in enumerate(stack.items()):
                # A name must not become a path for whoever unzips the file.
                key = ("" if len(stacks) == 1 else f"{index}.") + (name if name.isidentifier() else str(position))
                arrays[name] = [key, text := type_text(array.dtype)]
                plain &= key == name and not text.isidentifier()
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.view(f"V{array.itemsize}") if text.isidentifier() else array)
            kinds.append({"targets": stack.targets, "arrays": arrays})
        if not plain:
            archive.writestr(MANIFEST, json.dumps({"format": FORMAT, "version": VERSION, "kinds": kinds}))
    write_whole(path, [content.getvalue()])


def _stacks(archive: "np.lib.npyio.NpzFile") -> list[Example]:
    if archive.zip and sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
        raise InputError(f"it is past the limit of {MAX_BYTES >> 30} GiB unpacked. Split it")
    if MANIFEST not in archive:
        arrays = {name: archive[name] for name in archive}
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError
        return [Example(arrays, ())] if arrays else []
    manifest = json.loads(bytes(archive[MANIFEST]))
    if (manifest["format"], manifest["version"]) != (FORMAT, VERSION):
        raise InputError(f"it is of version {manifest['version']}, and this release reads {VERSION}. Upgrade tinsmith")
    return [
        Example(
            {name: archive[key].view(type_from(dtype)) for name, (key, dtype) in kind["arrays"].items()},
            tuple(kind["targets"]),
        )
        for kind in manifest["kinds"]
    ]


def read(path: Path) -> list[Example]:
    """Nothing is unpickled."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _stacks(archive)
    except InputError as error:
        raise InputError(f"{path}: {error}.") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError, RuntimeError):
        raise InputError(f"{path}: this is not a whole .npz file of numbers or text, as numpy.savez writes.") from None
    except (KeyError, TypeError, AttributeError, SyntaxError) as error:
        raise InputError(f"{path}: its {MANIFEST} is damaged ({error!r}).") from None
