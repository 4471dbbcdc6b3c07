"""Forms that ONNX's node suite, which keeps to each operator's newest version, does not cover."""

import numpy as np
import pytest
from frontends.onnx_models import evaluated, floats, model
from numpy.testing import assert_allclose

onnxruntime = pytest.importorskip("onnxruntime")

RANDOM = np.random.default_rng(0)
X = floats(RANDOM.normal(size=(2, 3, 5, 7)))
WEIGHTS = {
    "grow": floats([1, 1, 2, 1.5]),
    "shrink": floats([1, 1, 0.6, 0.7]),
    "nothing": floats([]),
    "two": [2],
    "back": [-2],
    "far": [-99],
    "last": [3],
    "crop": [0, 0, -1, 2, 0, 0, 1, -3],
    "cube": floats(RANDOM.uniform(1, 2, (3, 5, 7))),
    "filter": floats(RANDOM.normal(size=(3, 2, 3, 2))),
    "steps": [6, 5, 7],
    **{f"w{gates}": floats(RANDOM.normal(size=(2, gates * 4, 7)) / 2) for gates in (1, 3, 4)},
    **{f"r{gates}": floats(RANDOM.normal(size=(2, gates * 4, 4)) / 2) for gates in (1, 3, 4)},
}
SEQUENCE, BOTH = "s = Reshape(x, steps)  y", 'direction="bidirectional", hidden_size=4'


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Clip<min=-0.5>(x)"),
        (7, "y = Pad<pads=[0,0,1,2,0,0,3,0], value=2.5>(x)"),
        (7, 'y = Pad<pads=[0,0,1,2,0,0,3,0], mode="reflect">(x)'),
        (11, 'y = Pad<mode="edge">(x, crop)'),
        (11, "y = Pad(x, crop)"),
        (7, "y = Slice<starts=[1,-3], ends=[99,-1], axes=[1,3]>(x)"),
        (10, "y = Slice(x, far, far, last, back)"),
        (7, "a, y = Split<axis=2, split=[2,3]>(x)"),
        (7, "a = Unsqueeze<axes=[4,0]>(x)  y = Squeeze<axes=[0]>(a)"),
        (7, "y = ReduceSum<axes=[0,2], keepdims=0>(x)"),
        (7, "y, i = TopK<k=2, axis=2>(x)"),
        (10, "v, y = TopK(x, two)"),
        (7, "y = Dropout<ratio=0.5>(x)"),
        (7, "y = BatchNormalization<spatial=0>(x, cube, cube, cube, cube)"),
        (7, "y = LogSoftmax<axis=2>(x)"),
        (11, "y = Hardmax(x)"),
        (7, "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
        (9, 'y = Upsample<mode="linear">(x, grow)'),
        (10, "y = Resize(x, grow)"),
        (10, "y = Resize(x, shrink)"),
        (10, 'y = Resize<mode="linear">(x, shrink)'),
        (
            11,
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, nothing, grow)',
        ),
        (7, "y = LRN<size=3, alpha=0.5>(x)"),
        (7, "y = GlobalLpPool<p=3>(x)"),
        (8, "v, y = MaxPool<kernel_shape=[2,3], pads=[1,1,0,1], strides=[2,1]>(x)"),
        (8, "v, y = MaxPool<kernel_shape=[2,3], storage_order=1>(x)"),
        (11, "y = ConvTranspose<strides=[2,2], output_shape=[10,13]>(x, filter)"),
        (11, "y = ConvTranspose<strides=[2,2], pads=[0,1,2,0], output_padding=[1,1], dilations=[2,1]>(x, filter)"),
        (9, "y = MeanVarianceNormalization(x)"),
        (
            7,
            f'{SEQUENCE} = RNN<{BOTH}, activations=["LeakyRelu","HardSigmoid"], '
            "activation_alpha=[0.3,0.4], activation_beta=[0.1]>(s, w1, r1)",
        ),
        (7, f"{SEQUENCE} = GRU<{BOTH}, clip=0.5>(s, w3, r3)"),
        (7, f"{SEQUENCE} = LSTM<{BOTH}, input_forget=1>(s, w4, r4)"),
        (7, f"{SEQUENCE} = LSTM<{BOTH}, clip=0.5>(s, w4, r4)"),
    ],
)
def test_matches_onnx_runtime(opset, nodes):
    proto = model(f"(float[2,3,5,7] x) => (y) {{ {nodes} }}", opset, {k: v for k, v in WEIGHTS.items() if k in nodes})
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": X})
    assert_allclose(evaluated(proto, x=X)[0], expected, rtol=1e-5, atol=1e-5, strict=True)
