"""Matrix products."""

from tinsmith.frontends.onnx.ops.common import scaled, transposed
from tinsmith.frontends.onnx.registry import onnx_op, valid
from tinsmith.ir import Node, build
from tinsmith.ir.dtype import FLOAT64


@onnx_op("MatMul")
def matmul(a: Node, b: Node) -> Node:
    return build.matmul(a, b)


@onnx_op("Gemm")
def gemm(
    a: Node, b: Node, c: Node | None = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Node:
    valid(b.rank == 2, f"its second operand has shape {list(b.shape)}, but must be a matrix")
    product = build.matmul(transposed(a) if transA and a.rank > 1 else a, transposed(b) if transB else b)
    dtype = a.dtype if a.dtype.kind == "f" or (alpha % 1 == 0 and beta % 1 == 0) else FLOAT64
    y = scaled(build.cast(product, dtype), alpha)
    return build.cast(y if c is None or beta == 0 else y + scaled(build.cast(c, dtype), beta), a.dtype)
