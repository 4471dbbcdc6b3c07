"""A program, compiled and loaded into this process."""

from concurrent.futures import ThreadPoolExecutor

from tinsmith.emit.in_process import model_source
from tinsmith.lower.program import Program
from tinsmith.runtime.cache import compiled
from tinsmith.runtime.loaded import Layout, Loaded
from tinsmith.runtime.weights import packed


class Executable(Loaded):
    def __init__(self, program: Program) -> None:
        self.program, nodes = program, tuple(program.weights)
        with ThreadPoolExecutor(1) as background:  # The weights are packed while the C compiler runs.
            library = background.submit(compiled, model_source(program))
            weights = packed(nodes)
        sizes = len(program.steps), program.threads, program.arena_bytes, program.scratch_bytes
        super().__init__(Layout(library.result(), program.inputs, program.outputs, nodes, *sizes), weights)
