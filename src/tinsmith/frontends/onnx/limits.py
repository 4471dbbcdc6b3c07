"""What a model may ask for. Each limit is checked before the memory is taken."""

import math
from collections.abc import Iterable

from tinsmith.errors import ModelError

OLDEST_OPSET = 7
NEWEST_OPSET = 29
MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit. Larger models keep their weights in external data.
MAX_ELEMENTS = 2**31 - 1
MAX_RANK = 32
MAX_NODES = 200_000  # with functions and loop bodies written out
MAX_NESTING = 32
MAX_STEPS = 4096  # of one unrolled loop or recurrent layer
MAX_TABLE = 2**26  # elements of a constant that the importer computes: a range, a mask, an index table


def check_shape(shape: Iterable[int], what: str, most: int = MAX_ELEMENTS) -> None:
    sizes = [int(size) for size in shape]
    if len(sizes) > MAX_RANK:
        raise ModelError(f"{what} has {len(sizes)} axes, and the limit is {MAX_RANK}.")
    if min(sizes, default=0) < 0:
        raise ModelError(f"{what} has a negative size: {sizes}.")
    if math.prod(max(size, 1) for size in sizes) > most:
        raise ModelError(f"{what} has shape {sizes}, past the limit of {most:,} elements.")


def check_table(*shape: int) -> None:
    check_shape(shape, "a constant that it needs", MAX_TABLE)


def check_steps(steps: int) -> None:
    if steps > MAX_STEPS:
        raise ModelError(f"it runs for more than {MAX_STEPS:,} steps, the limit of what tinsmith unrolls.")


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"The model has more than {MAX_NODES:,} nodes once its functions and loops are written out.")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"The model's functions and subgraphs nest more than {MAX_NESTING} deep, or call themselves.")
