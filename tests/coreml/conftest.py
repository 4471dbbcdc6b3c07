import numpy as np
import pytest

from tinsmith import coreml
from tinsmith.ir.evaluate import evaluate


@pytest.fixture
def exported(tmp_path):
    """Exports a source, and reads the package back."""
    pytest.importorskip("coremltools")
    from coreml.mil_program import Package

    def export(source, **options):
        coreml.export(source, tmp_path / "model.mlpackage", **options)
        return Package(tmp_path / "model.mlpackage")

    return export


@pytest.fixture
def compare(exported):
    """Holds each output to the graph's, within a share of its largest value. Integers and bools must be equal."""

    def check(graph, feeds, precision, tolerance):
        package = exported(graph, precision=precision)
        given = {name: np.atleast_1d(x).astype("f4" if x.dtype.kind == "f" else "i4") for name, x in feeds.items()}
        results = package.predict({name: given[name] for name in graph.input_names})
        for found, (name, expected) in zip(results.values(), evaluate(graph, feeds).items(), strict=True):
            assert (found.dtype, found.shape) == ("f4" if expected.dtype.kind == "f" else "i4", expected.shape or (1,))
            bound = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(found, expected, rtol=0, atol=bound, equal_nan=False, err_msg=name)
        assert not package.overflowed
        return package

    return check
