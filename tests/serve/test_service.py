"""Batching, limits, the key, and clients and models that misbehave."""

import copy
import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from serve.servers import INFER, WEIGHTS, call, metric, request_for, serving, wait_until


@pytest.fixture
def held(model):
    """A model whose runs wait while `gate` is clear, and which raises for an input of 13."""
    state = SimpleNamespace(model=copy.copy(model), gate=threading.Event(), entered=threading.Event())

    def run(feeds):
        if not state.gate.is_set():
            state.entered.set()
            assert state.gate.wait(30)
        if (feeds["x"] == 13).any():
            raise RuntimeError("a private detail")
        return model.run(feeds)

    state.model.run = run
    state.gate.set()
    return state


def post_by_hand(port, body, length):
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.sendall(f"POST {INFER} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize(("bad", "status"), [((1, 2, 3, 4), 400), ((13, 0, 0), 500)], ids=["too wide", "raises"])
def test_of_four_requests_together_only_the_bad_one_fails(held, bad, status):
    rows = [(1, 0, 0), bad, (0, 1, 0), (0, 0, 1)]
    together = 3 if status == 400 else 4  # Only a full batch runs, so the good ones must share it.
    with serving({"dense": held.model}, max_batch=together, max_wait_ms=60_000) as port, ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda row: call(port, INFER, request_for(*row)), rows))
        assert metric(port, "tinsmith_batches_total") == 1
    failed = replies.pop(1)
    assert failed.status == status and "private" not in failed.json["error"]
    assert [reply.first for reply in replies] == WEIGHTS.tolist()


def test_many_clients_each_get_their_own_answer(model):
    rows = np.arange(900).reshape(-1, 3)
    with serving({"dense": model}, workers=2) as port, ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda row: call(port, INFER, request_for(*row)).first, rows.tolist()))
    np.testing.assert_array_equal(answers, rows @ WEIGHTS)


def test_a_full_queue_gets_503_for_that_model_until_there_is_room(held, model):
    with serving({"dense": held.model, "other": model}, queue_size=3) as port, ThreadPoolExecutor(3) as pool:
        held.gate.clear()
        waiting = [pool.submit(call, port, INFER, request_for(1, 0, 0))]
        assert held.entered.wait(30)
        waiting += [pool.submit(call, port, INFER, request_for(*row)) for row in ((0, 1, 0), (0, 0, 1))]
        wait_until(lambda: metric(port, "tinsmith_queued_requests", model="dense") == 2)
        refused = call(port, INFER, request_for(1, 2, 3))
        other = call(port, "/v2/models/other/infer", request_for(1, 2, 3))
        held.gate.set()
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1") and "full" in refused.json["error"]
        assert [future.result().first for future in waiting] == WEIGHTS.tolist()
        assert other.first == call(port, INFER, request_for(1, 2, 3)).first == [14, 7]


def test_a_client_that_hangs_up_leaves_nothing_behind(held, caplog):
    body = json.dumps(request_for(1, 2, 3))
    with serving({"dense": held.model}, queue_size=1) as port:
        post_by_hand(port, body[:9], len(body)).close()
        wait_until(lambda: metric(port, "tinsmith_requests_total", status="499") == 1)
        held.gate.clear()
        with post_by_hand(port, body, len(body)):
            assert held.entered.wait(30)
        held.gate.set()
        wait_until(lambda: metric(port, "tinsmith_requests_total") == 2)
        assert call(port, INFER, body).first == [14, 7]
    assert not caplog.records
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tinsmith-worker")]


def test_the_body_limit_holds_however_the_body_comes(model):
    body = json.dumps(request_for(1, 2, 3)).encode().ljust(1000)
    with serving({"dense": model}, max_body_bytes=1000) as port:
        for content, status in ((body, 200), (body + b" ", 413)):
            assert call(port, INFER, content).status == status
            assert call(port, INFER, iter([content[:600], content[600:]])).status == status
            assert call(port, INFER, gzip.compress(content), {"Content-Encoding": "gzip"}).status == status
        assert "limit of 1000 bytes" in call(port, INFER, body * 4000).json["error"]
        with post_by_hand(port, "", 10**12) as connection:  # It does not wait for the body.
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_the_key_guards_all_but_health_and_the_manual(model):
    guarded = ["/v2", "/v2/models/dense", "/v2/models/dense/ready", "/metrics", INFER]
    with serving({"dense": model}, api_key="sesame") as port:
        for path in guarded:
            body = request_for(1, 2, 3) if path == INFER else None
            for wrong in (None, "", "Bearer", "Bearer sesam", "Bearer sesamé", "Basic sesame", "sesame"):
                reply = call(port, path, body, wrong is not None and {"Authorization": wrong})
                assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
            assert call(port, path, body, {"Authorization": "bearer sesame"}).status == 200
        for path in ("/v2/models/absent", "/v2/models/dense/versions/1"):
            assert call(port, path).status == 401
        for path in ("/v2/health/live", "/v2/health/ready", "/openapi.json", "/docs"):
            reply = call(port, path)
            assert reply.status == 200 and b"dense" not in reply.body and b"sesame" not in reply.body
