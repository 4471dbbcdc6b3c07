"""What the cost formulas and the C header need to know about a processor."""

import platform
from dataclasses import dataclass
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


TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-avx2", "avx2", lanes=8, registers=16),
        Target("x86-64-avx512", "avx512", lanes=16, registers=32, l2_bytes=1024 * KIB),
        Target("aarch64", "neon", lanes=4, registers=32),
        Target("generic", "generic", lanes=4, registers=16),
        Target("portable", "scalar", lanes=1, registers=32),
    )
}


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
    if name.lower() not in TARGETS:
        raise InputError(f"Unknown target {name!r}. Choose one of {', '.join(TARGETS)}.")
    return TARGETS[name.lower()]
