"""What the cost formulas and the C header need to know about a processor."""

import platform
from dataclasses import dataclass, replace
from functools import cache

from tinsmith.errors import InputError

KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    isa: str  # Selects a branch of kernels/c/vector.h.
    lanes: int  # float32 values in a vector
    registers: int
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    memory_bytes_per_cycle: float = 6.0  # What one core streams from beyond its L2.
    has_threads: bool = True

    def frugal_forms(self) -> list["Target"]:
        """Itself, then forms whose plans tend to be slower and to need less RAM.

        A smaller L2 gives shorter bands, and fewer registers give narrower panels.
        """
        caches = [replace(self, l2_bytes=size) for size in (64 * KIB, KIB) if size < self.l2_bytes]
        return [self, *caches, replace(self, l1_bytes=KIB**3, l2_bytes=KIB, registers=4)]


def microcontroller(name: str) -> Target:
    """Its figures steer the plan towards little RAM and flash, and describe no real cache.

    A tiny L2 gives the shortest bands. With all memory as near as L1, nothing is copied in order to be read faster.
    Tiles for half of the 32 registers have half as many instructions.
    """
    return Target(name, "scalar", lanes=1, registers=16, l1_bytes=KIB**3, l2_bytes=KIB, has_threads=False)


TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-avx2", "avx2", lanes=8, registers=16),
        Target("x86-64-avx512", "avx512", lanes=16, registers=32, l2_bytes=1024 * KIB),
        Target("aarch64", "neon", lanes=4, registers=32),
        Target("wasm32", "wasm", lanes=4, registers=16, has_threads=False),
        microcontroller("cortex-m4"),
        microcontroller("cortex-m7"),
        Target("generic", "generic", lanes=4, registers=16),
        Target("portable", "scalar", lanes=1, registers=32),
    )
}
ALIASES = {"x86-64": "x86-64-avx2"}


@cache
def host() -> Target:
    """The best target that this CPU runs."""
    from numpy._core._multiarray_umath import __cpu_features__ as features  # type: ignore[import-not-found]

    if platform.machine().lower() in ("aarch64", "arm64"):
        return TARGETS["aarch64"]
    if features.get("AVX512_SKX"):
        return TARGETS["x86-64-avx512"]
    return TARGETS["x86-64-avx2" if features.get("AVX2") and features.get("FMA3") else "generic"]


def resolve(name: str | None) -> Target:
    """None means this machine."""
    if name is None:
        return host()
    if found := TARGETS.get(ALIASES.get(name.lower(), name.lower())):
        return found
    raise InputError(f"Unknown target {name!r}. Choose one of {', '.join([*ALIASES, *TARGETS])}.")
