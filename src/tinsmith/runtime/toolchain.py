"""Finds the C compiler and builds shared libraries with it: zig's clang, unless `CC` names another."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tinsmith.errors import ToolchainError
from tinsmith.runtime.cpus import usable_cpus

# The instruction set is named in the source, so these flags suit every target. Unfused, a product rounds the same
# under every compiler; the kernels ask for their FMAs by name.
FLAGS = ("-O2", "-g0", "-fPIC", "-ffp-contract=off", "-fno-math-errno")
# Left to itself zig would compile for this very CPU, and spend ten seconds building libc stubs on its first use.
# Python has loaded libc and libm already.
ZIG_FLAGS = ("-mcpu=baseline", "-fno-sanitize=undefined", "-fno-stack-protector", "-fomit-frame-pointer")
ZIG_LINK_FLAGS = ("-nostdlib",) if sys.platform == "linux" else ()
BYTES_WORTH_A_PART = 40_000
MOST_PARTS = 8


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    flags: tuple[str, ...]
    link_flags: tuple[str, ...]

    @property
    def identity(self) -> str:
        """Changes whenever the compiler or its flags do, and costs no process to find out."""
        program = Path(self.command[0]).resolve().stat()
        return repr((self.command[1:], self.flags, self.link_flags, program.st_size, program.st_mtime_ns))

    def build(self, source: Path, library: Path) -> None:
        """A long source is compiled in parts, side by side: see `emit.in_process`."""
        parts = max(1, min(usable_cpus(), MOST_PARTS, source.stat().st_size // BYTES_WORTH_A_PART))
        if parts == 1:
            self._run(source.parent, source, "-DTS_PARTS=1", "-DTS_PART=0", "-o", library, *self.link_flags)
            return

        def compile_part(part: int) -> Path:
            result = source.with_name(f"part{part}.o")
            self._run(source.parent, "-c", source, f"-DTS_PARTS={parts}", f"-DTS_PART={part}", "-o", result)
            return result

        with ThreadPoolExecutor(parts) as threads:
            self._run(source.parent, *threads.map(compile_part, range(parts)), "-o", library, *self.link_flags)

    def _run(self, folder: Path, *arguments: str | Path) -> None:
        """zig's own cache goes in `folder`, to be deleted with it."""
        environment = {**os.environ, "ZIG_LOCAL_CACHE_DIR": str(folder), "ZIG_GLOBAL_CACHE_DIR": str(folder)}
        command = [*self.command, *self.flags, *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if result.returncode:
            lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
            reason = next((line for line in lines if "error" in line), lines[0])
            raise ToolchainError(f"The C compiler {Path(self.command[0]).name} failed: {reason.strip()}")


def zig() -> Path:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise ToolchainError("There is no C compiler. Install the ziglang package, or set CC.")
    return Path(package.origin).with_name("zig")


def find_toolchain() -> Toolchain:
    words = shlex.split(os.environ.get("CC", ""))
    if not words:
        return Toolchain((str(zig()), "cc"), (*FLAGS, *ZIG_FLAGS), ("-shared", *ZIG_LINK_FLAGS))
    program = shutil.which(words[0])
    if program is None:
        raise ToolchainError(f"CC names {words[0]!r}, which is not a program. Unset CC to use the bundled compiler.")
    return Toolchain((program, *words[1:]), (*FLAGS, "-pthread"), ("-shared", "-lm"))
