import numpy as np
import pytest

import tinsmith
from tinsmith import Tensor, nn
from tinsmith.errors import InputError


@pytest.fixture(scope="module")
def model():
    shapes = {"x": (2, 3), "n": np.zeros(2, np.int32)}
    return tinsmith.compile(lambda x, n: {"twice": x * 2, "next": n + 1}, shapes)


X, N = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1, 2], np.int32)
MISALIGNED = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3)


@pytest.mark.parametrize(
    "x", [X.astype(np.float64), np.asfortranarray(X), X[::-1].copy()[::-1], X.astype(">f4"), X.tolist(), MISALIGNED]
)
def test_other_layouts_and_precisions_are_accepted(model, x):
    outputs = model.run({"n": [1, 2], "x": x})
    assert list(outputs) == ["twice", "next"]
    assert outputs["twice"].tolist() == (X * 2).tolist() and outputs["next"].tolist() == [2, 3]


def test_results_belong_to_the_caller(model):
    first = model.run({"x": X, "n": N})["twice"]
    model.run({"x": X + 1, "n": N})
    assert first.tolist() == (X * 2).tolist() and first.flags.owndata


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X.T, "n": N}, r"'x' must have shape \[2, 3\], not \[3, 2\]"),
        ({"x": X}, "the input 'n' is missing"),
        ({"x": X, "n": N, "z": X}, "there is no input 'z'"),
        ({"x": X, "n": [1.5, 2]}, "do not fit its type, int32"),
        ({"x": X, "n": [2**40, 2]}, "do not fit its type, int32"),
        ({"x": "cat.png", "n": N}, "must hold numbers"),
        ({"x": [[1, 2, 3], [4]], "n": N}, "rows differ in length"),
        (X, "takes a dict"),
    ],
)
def test_bad_feeds_get_one_clear_line(model, feeds, message):
    with pytest.raises(InputError, match=message) as caught:
        model.run(feeds)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"shapes": (2, 3)}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        tinsmith.compile(lambda x: x, **{"shapes": {"x": (1,)}, **options})


def test_an_open_batch_takes_any_size_with_the_weights_as_compiled():
    layer = nn.Linear(3, 4)
    weight, bias = layer.weight.numpy(), layer.bias.numpy()
    model = tinsmith.compile(layer, {"x": (None, 3)})
    layer.weight.assign(Tensor.zeros(4, 3))
    assert (model.inputs["x"].shape, model.outputs["output"].shape) == ((None, 3), (None, 4))
    for batch in (1, 5, 0):
        x = np.random.default_rng(batch).standard_normal((batch, 3))
        np.testing.assert_allclose(model.run({"x": x})["output"], x @ weight.T + bias, atol=1e-5)
