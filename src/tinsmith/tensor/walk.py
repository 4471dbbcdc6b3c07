"""Finds the tensors and layers inside any plain object, and names them as PyTorch's state dicts do."""

from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType

from tinsmith.ir import Graph, Node
from tinsmith.tensor.storage import Storage

_OPAQUE = (Storage, type, ModuleType, FunctionType, Graph, Node, str, bytes, int, float, type(None))


def _children(parent: object) -> list[tuple[object, object]]:
    if isinstance(parent, _OPAQUE):
        return []
    if isinstance(parent, Mapping):
        return list(parent.items())
    if isinstance(parent, list | tuple):
        return list(zip(getattr(parent, "_fields", range(len(parent))), parent, strict=True))
    slots = [name for kind in type(parent).__mro__ for name in vars(kind).get("__slots__", ()) if name[:2] != "__"]
    return [*getattr(parent, "__dict__", {}).items(), *((name, getattr(parent, name, None)) for name in slots)]


def walk(root: object, path: str = "", ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, object]]:
    """Everything under `root` with its dotted path. What is reachable by two paths comes twice; cycles are cut."""
    if isinstance(root, MethodType) and not ancestors:
        root = root.__self__
    yield path, root
    ancestors = (*ancestors, id(root))
    for key, child in _children(root):
        if id(child) not in ancestors and not isinstance(child, int | float | str):
            yield from walk(child, f"{path}.{key}" if path else str(key), ancestors)


def paths(root: object) -> dict[int, str]:
    """The first path of each object, by its `id`."""
    return {id(found): path for path, found in reversed(list(walk(root))) if path}
