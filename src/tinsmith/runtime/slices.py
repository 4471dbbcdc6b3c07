"""Runs a program over consecutive slices of larger arrays, each slice on one thread from start to end."""

import ctypes
import math
from collections.abc import Sequence

from tinsmith.ir.dtype import Array
from tinsmith.lower.addresses import FIRST_INPUT
from tinsmith.runtime.executable import Executable
from tinsmith.runtime.loaded import Context, Idle, raise_if
from tinsmith.runtime.pool import POOL


class Slices:
    """Each thread has an arena of its own, so no step waits for another thread and its data stays in its cache."""

    def __init__(self, executable: Executable, threads: int) -> None:
        program = executable.program
        self.size = program.inputs[0].shape[0]
        self._executable, self._threads = executable, threads
        lengths = [math.prod(spec.shape) * spec.dtype.itemsize for spec in (*program.inputs, *program.outputs)]
        self._strides = (ctypes.c_size_t * (program.base_count + len(program.weights)))(*[0] * FIRST_INPUT, *lengths)
        self._entry = executable.library.tinsmith_run_slices
        self._entry.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
        self._idle = Idle()

    def _new_context(self) -> Context:
        program = self._executable.program
        size = self._threads * (program.arena_bytes + program.scratch_bytes)
        return Context(self._executable, size, 0, self._threads)

    def run(self, arrays: Sequence[Array], start: int, count: int) -> None:
        """`count` slices from row `start` of the inputs and then the outputs, which the caller has checked."""
        context = self._idle.take(self._new_context)
        context.bases[FIRST_INPUT : FIRST_INPUT + len(arrays)] = [array[start:].ctypes.data for array in arrays]
        if self._threads > 1:
            context.workers.share, context.workers.pool = POOL.handles()
        failed = self._entry(context.bases, self._strides, context.workers_address, count)
        self._idle.append(context)
        raise_if(failed)
