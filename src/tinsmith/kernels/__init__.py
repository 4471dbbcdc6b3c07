"""Turns kernel descriptions into C functions."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

from tinsmith.kernels import banded, blockwise, contract, indexed, rows, unpool, window, winograd
from tinsmith.kernels.writer import KERNEL_PARAMETERS, Function, Unit, Writer
from tinsmith.lower import kernel as described
from tinsmith.lower.blockwise import Blockwise
from tinsmith.target import Target


def generate(unit: Unit, kernel: described.Kernel, comment: str) -> Function:
    c = Writer()
    tasks = GENERATORS[type(kernel)](c, unit, kernel)
    c.line("return 0;")
    operations = dict.fromkeys(op.name.lower() for formula in kernel.formulas for op in formula.operations)
    stem = "_".join([kernel.kind, *operations][:4])
    return Function(unit.function(stem, KERNEL_PARAMETERS, c, "int", comment), tasks)


# Each writes the body of one task, and returns the number of tasks.
GENERATORS: dict[type[described.Kernel], Callable[[Writer, Unit, Any], int]] = {
    described.Rows: rows.write_rows,
    described.Reduction: rows.write_reduction,
    described.Contraction: contract.write_contraction,
    described.Sliding: window.write_sliding,
    described.Banded: banded.write_banded,
    described.WinogradInput: winograd.write_input,
    described.WinogradProduct: winograd.write_product,
    described.Unpool: unpool.write_unpool,
    described.Indexed: indexed.write_indexed,
    Blockwise: partial(blockwise.write_blockwise, generate),
}


def prelude(target: Target) -> str:
    """What the generated functions are written in."""
    headers = (
        files(__name__).joinpath("c", name).read_text() for name in ("vector.h", "math.h", "pairs.h", "scalar.h")
    )
    return "\n".join([f"#define TS_ISA_{target.isa.upper()}\n#define TS_LANES {target.lanes}\n", *headers])
