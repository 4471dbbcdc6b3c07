"""Runs a saved .mlpackage in NumPy. It shares no code with the exporter, and of coremltools uses only the protobuf.

Each operation is computed in float64 and rounded to the type that the program declares for its result.
"""

import json
import struct
from pathlib import Path

import numpy as np
from coreml.mil_ops import OPS
from coremltools.proto import MIL_pb2, Model_pb2

NAMES = ("BOOL", "FLOAT16", "FLOAT32", "INT8", "INT16", "INT32", "UINT8", "UINT16")
DTYPES = {getattr(MIL_pb2, name): np.dtype(name.lower()) for name in NAMES}
BLOB_SENTINEL = 0xDEADBEEF


def declared(value_type):
    tensor = value_type.tensorType
    return DTYPES.get(tensor.dataType), tuple(dimension.constant.size for dimension in tensor.dimensions)


class Package:
    def __init__(self, path):
        manifest = json.loads(Path(path, "Manifest.json").read_text())
        self._file = Path(path, "Data", manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
        spec = Model_pb2.Model.FromString(self._file.read_bytes())
        assert spec.WhichOneof("Type") == "mlProgram"
        self.description, self.function = spec.description, spec.mlProgram.functions["main"]
        self.metadata = dict(self.description.metadata.userDefined)
        self.block = self.function.block_specializations[self.function.opset]
        self.overflowed = []  # The float16 values of the last run that were not finite.

    def steps(self, dtype=None):
        """The operations other than constants, or only those with a result of one type."""
        computed = [step for step in self.block.operations if step.type != "const"]
        return [step.type for step in computed if dtype is None or declared(step.outputs[0].type)[0] == dtype]

    def predict(self, feeds):
        assert list(feeds) == [x.name for x in self.description.input] == [x.name for x in self.function.inputs]
        values, self.overflowed = {}, []
        for named in self.function.inputs:
            assert (feeds[named.name].dtype, feeds[named.name].shape) == declared(named.type), named.name
            values[named.name] = feeds[named.name]
        for step in self.block.operations:
            (output,) = step.outputs
            assert output.name not in values
            dtype, shape = declared(output.type)
            with np.errstate(all="ignore"):
                result = self._read(step.attributes["val"]) if step.type == "const" else self._run(step, values)
                values[output.name] = result = result if dtype is None else np.asarray(result).astype(dtype)
            assert np.shape(result) == shape and len(shape) <= 5, f"{output.name} is not {shape}"
            if dtype == np.float16 and not np.isfinite(result).all():
                self.overflowed.append(output.name)
        assert list(self.block.outputs) == [x.name for x in self.description.output]
        return {name: values[name] for name in self.block.outputs}

    def _run(self, step, values):
        operands = {}
        for name, argument in step.inputs.items():
            bound = [values[x.name] if x.HasField("name") else self._read(x.value) for x in argument.arguments]
            bound = [x.astype(float) if getattr(x, "dtype", np.dtype(int)).kind == "f" else x for x in bound]
            operands[name] = bound if name == "values" else bound[0]
        return OPS[step.type](**operands)

    def _read(self, value):
        dtype, shape = declared(value.type)
        if value.HasField("blobFileValue"):
            path = value.blobFileValue.fileName.replace("@model_path", str(self._file.parent))
            with open(path, "rb") as file:
                file.seek(value.blobFileValue.offset)
                sentinel, _, size, start = struct.unpack("<IIQQ", file.read(24))
            assert sentinel == BLOB_SENTINEL
            return np.fromfile(path, dtype, size // dtype.itemsize, offset=start).reshape(shape)
        tensor = value.immediateValue.tensor
        field = tensor.WhichOneof("value")
        stored = getattr(tensor, field).values
        if field == "strings":
            return stored[0]
        return (np.frombuffer(stored, dtype) if field == "bytes" else np.array(stored, dtype)).reshape(shape)
