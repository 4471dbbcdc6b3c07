import pytest
from frontends import operators_page
from onnx import defs

from tinsmith.frontends.onnx.limits import NEWEST_OPSET


@pytest.mark.skipif(defs.onnx_opset_version() != NEWEST_OPSET, reason=f"needs the onnx whose opset is {NEWEST_OPSET}")
def test_the_page_is_current():
    assert operators_page.PATH.read_text() == operators_page.page(), "Run python -m tests.frontends.operators_page"
