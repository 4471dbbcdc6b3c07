import onnx
import pytest

MODELS = {
    "dense.onnx": """
        dense (float[rows, 3] input) => (float[rows, 2] output) <float[3, 2] w = {1, -1, 2, -2, 3, 4}> {
            product = MatMul(input, w)
            output = Relu(product)
        }""",
    "lookup.onnx": """
        lookup (int64[2] ids, float[2] scale) => (float[2] y, int64[2] twice) <float[3] table = {10, 20, 30}> {
            rows = Gather(table, ids)
            y = Mul(rows, scale)
            twice = Add(ids, ids)
        }""",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with two small models."""
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text), name)
    return tmp_path
