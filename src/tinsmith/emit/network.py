"""The C that in-process runs and exports share: the kernels, and the table of steps that calls them."""

from collections.abc import Sequence
from importlib.resources import files

from tinsmith import kernels
from tinsmith.emit.text import c_comment
from tinsmith.kernels.writer import Function, Unit
from tinsmith.lower.kernel import Kernel
from tinsmith.lower.program import Address, Program, Step

INCLUDES = "#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n#include <string.h>\n"
MOST_NAMES = 6


def c_file(name: str) -> str:
    return files("tinsmith.emit").joinpath("c", name).read_text()


def describe(step: Step) -> str:
    names = [*step.origins[:MOST_NAMES], *["..."] * (len(step.origins) > MOST_NAMES)]
    return c_comment(f"{', '.join(names)}: {step.summary}" if names else step.summary)


def address(place: Address) -> str:
    return f"{{{place.base}, {place.offset}}}"


def network(programs: Sequence[Program], *, comments: bool = True) -> str:
    """Defines `ts_run_steps`, and `ts_steps` with the programs' steps one after another.

    Without comments, models that differ only in names and weights have the same source.
    """
    unit, steps = Unit(programs[0].target), [step for program in programs for step in program.steps]
    functions: dict[Kernel, Function] = {}
    rows = []
    for step in steps:
        comment = describe(step) if comments else ""
        function = functions.get(step.kernel) or kernels.generate(unit, step.kernel, comment)
        functions[step.kernel] = function
        operands = ", ".join(map(address, (step.output, *step.inputs)))
        rows += [f"    /* {comment} */"] * comments
        rows.append(
            f"    {{{function.name}, {function.tasks}, {len(step.inputs)}, (const ts_address[]){{{operands}}}}},"
        )
    limits = {
        "TS_MOST_OPERANDS": 1 + max((len(step.inputs) for step in steps), default=0),
        "TS_SCRATCH_BYTES": max(program.scratch_bytes for program in programs),
    }
    return "\n".join(
        [
            INCLUDES,
            kernels.prelude(unit.target),
            *unit.definitions,
            *(f"#define {name} {value}" for name, value in limits.items()),
            "",
            c_file("job.h"),
            c_file("steps.h"),
            "/* Bases: 0 is the arena and 1 the weights; the inputs and the outputs follow. */",
            "static const ts_step ts_steps[] = {",
            *(rows or ["    {0, 0, 0, 0},"]),
            "};\n",
        ]
    )
