"""How the importer's errors name things."""

import json

from onnx import NodeProto


def quoted(name: object) -> str:
    """A model's own text, on one line."""
    return json.dumps(str(name), ensure_ascii=False)


def plain(name: object) -> str:
    return quoted(name)[1:-1]


def node_name(node: NodeProto) -> str:
    """Names are optional, so the first output stands in."""
    return str(node.name or next(filter(None, node.output), ""))


def describe(node: NodeProto) -> str:
    return f"{plain(node.op_type)} {quoted(node_name(node))}"
