"""`tinsmith serve` on a text model."""

import asyncio
import threading

import pytest
from serve.servers import call, dense, wait_until
from serve.test_command import command

from tinsmith.decide import Decider
from tinsmith.serve.deciding import Deciding
from tinsmith.serve.settings import EXTRAS

ROUTE, KEY = "/v2/models/tiny/decide", {"Authorization": "Bearer sesame"}
REQUEST = {"text": "please pay 😀", "heads": {"route": {"options": {"billing": "invoice", "security": None}}}}


@pytest.fixture(scope="module")
def port(tiny_package, tmp_path_factory):
    for module in EXTRAS["serve"]:
        pytest.importorskip(module, reason="needs the serve extra")
    (other := tmp_path_factory.mktemp("served") / "dense.onnx").write_bytes(dense().SerializeToString())
    with command(tiny_package, other, "--bucket", "L32_H4_K8", TINSMITH_API_KEY="sesame") as (_, _, port):
        yield port


def test_the_route_answers_as_the_decider_does(port, tiny):
    wanted = tiny.decide(**REQUEST)["route"]
    probabilities = pytest.approx(wanted.probabilities, abs=1e-5)
    assert call(port, ROUTE, REQUEST, KEY).json == {"route": {"choice": wanted.choice, "probabilities": probabilities}}
    assert call(port, ROUTE, REQUEST | {"text": "pay " * 99}, KEY).json["route"]["truncated"]
    assert call(port, ROUTE, REQUEST).status == 401
    assert b'tinsmith_requests_total{model="tiny",status="200"} 2' in call(port, "/metrics", None, KEY).body
    assert "post" in call(port, "/openapi.json").json["paths"]["/v2/models/{model}/decide"]
    assert call(port, "/v2/models/tiny", None, KEY).json["inputs"][0]["shape"] == [1, 32]


def test_answers_do_not_wait_for_the_smaller_buckets(tiny, tiny_package, monkeypatch):
    decider, allowed = Decider(tiny_package), threading.Event()
    warm_up, ready = decider.backbone.warm_up, decider.backbone.encoder.programs.ready
    monkeypatch.setattr(
        decider.backbone, "warm_up", lambda buckets: (not ready or allowed.wait(30)) and warm_up(buckets)
    )
    deciding = Deciding({"tiny": decider}, 1)
    found = asyncio.run(deciding.decide("tiny", **REQUEST))["route"].probabilities
    assert list(ready) == [32] and found == pytest.approx(tiny.decide(**REQUEST)["route"].probabilities, abs=1e-5)
    allowed.set()
    wait_until(lambda: deciding.deciders["tiny"].buckets == tiny.buckets)
    assert list(ready) == [32, 16]
    deciding.close()


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (ROUTE, b"{", 400, "must be JSON"),
        (ROUTE, b'{"text": "\xff"}', 400, "must be JSON"),
        (ROUTE, {"text": 1}, 400, "$.text"),
        (ROUTE, {"text": "pay"}, 400, "at least one head"),
        (ROUTE, {"text": "pay", "heads": {"x": ["a", "a"]}}, 400, "duplicate option"),
        ("/v2/models/dense/decide", REQUEST, 404, "does not decide texts"),
    ],
)
def test_a_wrong_request_names_the_cause(port, path, body, status, cause):
    reply = call(port, path, body, KEY)
    assert reply.status == status and cause in reply.json["error"]
