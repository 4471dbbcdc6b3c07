"""The per-user cache of compiled libraries.

An entry is one file: the library, then its SHA-256, which the loader ignores. It appears by atomic rename, so
processes that compile the same source at once each publish a whole file, and it is checked before it is loaded.
"""

import hashlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import platformdirs

from tinsmith.errors import ToolchainError
from tinsmith.runtime.toolchain import find_toolchain

DIGEST_BYTES = 32


def cache_directory() -> Path:
    return Path(os.environ.get("TINSMITH_CACHE") or platformdirs.user_cache_dir("tinsmith"))


def sealed(content: bytes) -> bytes:
    return content + hashlib.sha256(content).digest()


def is_whole(entry: Path) -> bool:
    content = entry.read_bytes() if entry.is_file() else b""
    return hashlib.sha256(content[:-DIGEST_BYTES]).digest() == content[-DIGEST_BYTES:]


def compiled(source: str) -> Path:
    """The library for this source, which names its instruction set, built now unless a whole one is there."""
    toolchain = find_toolchain()
    key = hashlib.sha256("\0".join([source, toolchain.identity, sys.platform, platform.machine()]).encode())
    entry = cache_directory().absolute() / "kernels" / f"{key.hexdigest()[:40]}.so"
    try:
        if is_whole(entry):
            return entry
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="building-", dir=entry.parent) as folder:
            text, library = Path(folder, "model.c"), Path(folder, "model.so")
            text.write_text(source)
            toolchain.build(text, library)
            library.write_bytes(sealed(library.read_bytes()))
            library.replace(entry)
    except OSError as error:
        advice = "Set TINSMITH_CACHE to a folder that you can write to."
        raise ToolchainError(f"Cannot compile into {entry.parent}: {error.strerror}. {advice}") from error
    return entry
