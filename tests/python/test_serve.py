"""`unbent serve`, on loopback, through Triton's own client and plain HTTP."""

import gzip
import json
import re
import resource
import shutil
import signal
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from servers import GRAPHS, inputs_of, serving, tensor
from single_node import node_model
from support import (
    FIXTURES,
    PATIENCE,
    assert_right,
    command,
    identity_model,
    make_session,
    parse_model,
    runs_of,
)
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ECHOES = {
    "bool": [True, False],
    "int8": [-128, 127],
    "uint64": [0, 2**64 - 1],
    "float16": [0.5, -3],
    "float64": [0.1, 1e300],
    "object": [b"", "été".encode()],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, graph in GRAPHS.items():
        onnx.save(parse_model(graph), folder / f"{name}.onnx")
    for name in ECHOES:
        onnx.save(
            identity_model(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)), [1, 2]),
            folder / f"{name}.onnx",
        )
    shutil.copy(FIXTURES / "minilm/model.onnx", folder / "minilm.onnx")
    shutil.copy(FIXTURES / "minilm/model.onnx.data", folder)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "--max-body", "1M") as server:
        yield server


def test_a_zip_map_is_served_as_its_matrix_and_labels(tmp_path):
    scores = np.float32([[0.25, 0.75]])
    model, feed = node_model("ai.onnx.ml:ZipMap", [scores], classlabels_int64s=[7, 3])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with serving(tmp_path / "model.onnx") as server, server.client() as client:
        assert client.get_model_metadata("model")["outputs"] == [
            {"name": "y0", "datatype": "FP32", "shape": [-1, 2], "parameters": {"labels": [7, 3]}}
        ]
        np.testing.assert_array_equal(client.infer("model", inputs_of(feed)).as_numpy("y0"), scores)


def test_health_and_metadata(server):
    with server.client() as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("minilm", "1")
        assert not client.is_model_ready("absent") and not client.is_model_ready("minilm", "2")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata("minilm")["outputs"] == [
            {"name": "hidden", "datatype": "FP32", "shape": [-1, -1, 32]}
        ]
        assert {model["name"] for model in client.get_model_repository_index()} == {
            "minilm",
            *GRAPHS,
            *ECHOES,
        }
        with pytest.raises(InferenceServerException, match="no model 'absent'"):
            client.infer("absent", inputs_of({"x": np.zeros(100_000, np.float32)}))
        assert client.is_server_live()


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [False, True])
def test_tritonclient_gets_right_answers(server, binary, compression):
    with server.client() as client:
        for arrays in runs_of(FIXTURES / "minilm"):
            inputs = inputs_of({name: arrays[name] for name in ("ids", "mask")}, binary)
            outputs = [triton.InferRequestedOutput("hidden", binary)]
            result = client.infer(
                "minilm",
                inputs,
                outputs=outputs,
                request_id='a "b"',
                request_compression_algorithm=compression,
            )
            assert_right(result.as_numpy("hidden"), arrays["hidden"])
            assert result.get_response()["id"] == 'a "b"'


@pytest.mark.parametrize("name", ECHOES)
def test_datatypes(server, name):
    x = np.array([ECHOES[name]], name)
    with server.client() as client:
        np.testing.assert_array_equal(client.infer(name, inputs_of({"x": x})).as_numpy("y"), x, strict=True)
    values = [value.decode() if name == "object" else value for value in ECHOES[name]]
    request = {"inputs": [tensor("x", np_to_triton_dtype(x.dtype), [values], shape=[1, 2])]}
    assert (
        json.loads(server.ask(f"/v2/models/{name}/infer", json.dumps(request))[1])["outputs"][0]["data"]
        == values
    )


def test_nan_and_infinity_reach_the_client(server):
    _, text = server.ask("/v2/models/log/infer", json.dumps({"inputs": [tensor("x", "FP32", [-1, 0, 1])]}))
    np.testing.assert_array_equal(json.loads(text)["outputs"][0]["data"], [np.nan, -np.inf, 0])


X = tensor("x", "FP32", [1])
BAD = {
    "not JSON": "{",
    "nested past": "[" * 10_000,
    "expected an object": [],
    "'inputs' is missing": {},
    "'x'": {"inputs": []},
    "'z'": {"inputs": [X, X | {"name": "z"}]},
    "'w'": {"inputs": [X], "outputs": [{"name": "w"}]},
    "twice": {"inputs": [X, X]},
    "float64": {"inputs": [X | {"datatype": "FP64"}]},
    "'FP31'": {"inputs": [X | {"datatype": "FP31"}]},
    "expected a size": {"inputs": [X | {"shape": [-1]}]},
    "expected 1000000000000 elements": {"inputs": [X | {"shape": [10**12]}]},
    "is not FP32": {"inputs": [X | {"data": ["1"]}]},
    "is not INT8: 128": {"inputs": [tensor("x", "INT8", [128])]},
    "is not UINT8: -1": {"inputs": [tensor("x", "UINT8", [-1])]},
    "4 more bytes": {"inputs": [X | {"parameters": {"binary_data_size": 4}}]},
    "'timeout'": {"inputs": [X], "parameters": {"timeout": -1}},
    "'classification'": {"inputs": [X], "outputs": [{"name": "y", "parameters": {"classification": -1}}]},
    "'shared_memory_region'": {"inputs": [X | {"parameters": {"shared_memory_region": "r"}}]},
    "'top_k'": {"inputs": [X], "outputs": [{"name": "y", "parameters": {"top_k": 1}}]},
    "body of JSON": "",
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_request_gets_400_with_the_cause(server, words):
    status, text = server.ask(
        "/v2/models/log/infer", BAD[words] if isinstance(BAD[words], str) else json.dumps(BAD[words])
    )
    assert status == 400
    assert words in json.loads(text)["error"]
    assert server.lookup(2) == [30]


@pytest.mark.parametrize(
    "headers",
    [{"Inference-Header-Content-Length": size} for size in ("999", "-1", "x")]
    + [
        {"Content-Type": "multipart/form-data; boundary=x"},
        {"Content-Encoding": "gzip"},
        {"Content-Encoding": "lzma"},
    ],
)
def test_bad_headers_get_400(server, headers):
    assert server.ask("/v2/models/log/infer", json.dumps({"inputs": [X]}), headers)[0] == 400


def test_a_large_body_gets_413_however_it_comes(server):
    path, body = "/v2/models/log/infer", bytes(8 << 20)
    assert server.ask(path, body)[0] == 413
    assert server.ask(path, iter([body]))[0] == 413
    assert server.ask(path, gzip.compress(body), {"Content-Encoding": "gzip"})[0] == 413
    assert server.ask("/elsewhere", body)[0] == 404
    # The reply does not wait for a body that is only announced.
    assert server.ask(path, b"", {"Content-Length": str(10**12)})[0] == 413


LOG = json.dumps({"inputs": [X]}).encode()
CHUNKED = b"POST /v2/models/log/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def post(body=LOG, more=b"", model=b"log"):
    return (
        b"POST /v2/models/%s/infer HTTP/1.1\r\nContent-Length: %d\r\n%s\r\n" % (model, len(body), more) + body
    )


def statuses(connection):
    """Of all replies, up to the end of the connection."""
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", connection.makefile("rb").read())]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (post(), [200]),
        (post() * 3 + b"GET /v2/health/live?from=probe HTTP/1.0\r\n\r\n", [200] * 4),
        (post(model=b"%6Cog/versions/1"), [200]),
        (post(zlib.compress(LOG), b"Content-Encoding: deflate\r\n"), [200]),
        (post(gzip.compress(LOG)[:-4], b"Content-Encoding: gzip\r\n"), [400]),
        (post(more=b"Expect: 100-continue\r\n"), [100, 200]),
        (post()[:-1], [400]),
        (b"HEAD /v2 HTTP/1.1\r\n\r\nPUT /v2 HTTP/1.1\r\n\r\n", [200, 405]),
        (b"GET /v2 HTTP/1.1\r\nLong: " + b"a" * 100_000 + b"\r\n\r\n", [400]),
        (b"GET /v2 HTTP/1.1\r\n" + b"Many: a\r\n" * 100_000 + b"\r\n", [400]),
        (CHUNKED + b"%x\r\n%s\r\n0\r\nTrailer: a\r\n\r\n" % (len(LOG), LOG) + post(), [200, 200]),
        (CHUNKED + b"z\r\n", [400]),
        (b"hello\r\n\r\n", [400]),
        (b"", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_client_that_half_closes_gets_its_replies(server, sent, expected):
    with server.socket() as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        assert statuses(connection) == expected


@pytest.mark.parametrize("hard_limit", [4096, 256])
def test_idle_connections_starve_nobody(folder, hard_limit):
    """Past what the system allows, the oldest make room."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard_limit))

    with serving(folder / "lookup.onnx", preexec_fn=limit) as server, ExitStack() as stack:
        idle = [stack.enter_context(server.socket()) for _ in range(2000)]
        for connection in idle[-100:]:
            connection.sendall(b"GET /v2/hea")
        assert (server.ask("/v2/health/ready")[0], server.lookup(1)) == (200, [20])
        assert server.metric("process_resident_memory_bytes") > 0
        # A server with a thread for each would have had to drop them to answer.
        waited = idle[0 if hard_limit > 2000 else -101]
        waited.sendall(b"GET /v2 HTTP/1.0\r\n\r\n")
        assert statuses(waited) == [200]
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0


def test_no_request_gets_200_after_its_timeout(folder):
    with serving(folder / "log.onnx", "--timeout", "0.2") as server, server.socket() as connection:
        connection.sendall(post()[:-1])
        assert statuses(connection) == [504]
    # Its run takes microseconds, and its reply a good part of a second to format.
    graph = "g (float[1] x) => (float[?] y) <int64[1] n = {4000000}> { y = Expand(x, n) }"
    onnx.save(parse_model(graph), folder.parent / "wide.onnx")
    with serving(folder.parent / "wide.onnx", "--timeout", "0.03") as server:
        assert server.ask("/v2/models/wide/infer", LOG)[0] == 504


def test_metrics(folder):
    with serving(folder / "lookup.onnx") as server:
        assert [server.lookup(0), server.lookup(1), server.lookup(7)] == [[10], [20], 400]
        assert server.metric('unbent_requests_total{model="lookup",status="200"}') == 2
        assert server.metric('unbent_requests_total{model="lookup",status="400"}') == 1
        assert server.metric('unbent_request_seconds_bucket{model="lookup",le="+Inf"}') == 2
        assert server.metric("process_resident_memory_bytes") > 2**20


def test_a_full_queue_gets_429_and_a_deadline_504(folder):
    with (
        serving(folder / "lookup.onnx", "--queue", "2", "--timeout", "2") as server,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(server.lookup, 0, go=True)
        server.await_metric("unbent_runs_total", 1)
        assert server.lookup(0, seconds=0.01) == 504
        waiting = pool.submit(server.lookup, 0, go=True)
        server.await_metric("unbent_requests_in_flight", 2)
        assert server.lookup(0) == 429
        assert running.result() == waiting.result() == 504
        assert server.lookup(1) == [20]


def test_sigterm_finishes_the_requests_in_flight(folder):
    with serving(folder / "lookup.onnx") as server, ThreadPoolExecutor() as pool:
        running = pool.submit(server.lookup, 0, go=True, seconds=2)
        server.await_metric("unbent_runs_total", 1)
        waiting = pool.submit(server.lookup, 1)
        server.await_metric("unbent_requests_in_flight", 2)
        server.process.send_signal(signal.SIGTERM)
        while server.ask("/v2/health/ready")[0] == 200:
            time.sleep(0.005)
        assert server.lookup(0) == 503
        assert (running.result(), waiting.result(), server.process.wait(PATIENCE)) == (504, [20], 0)


@pytest.mark.parametrize(
    ("flags", "last", "output", "expected", "runs"),
    [
        ([], 2, "y", [[10], [20, 10], [30]], 3),
        (["--batch", "lookup:4"], 2, "y", [[10], [20, 10], [30]], 1),
        (["--batch", "lookup:4"], 9, "y", [[10], [20, 10], 400], 4),
        (["--batch", "lookup:4"], 2, "total", [[10], [30], [30]], 3),
    ],
)
def test_batching_happens_only_when_asked_and_mixes_nothing(folder, flags, last, output, expected, runs):
    with serving(folder / "lookup.onnx", *flags) as server, ThreadPoolExecutor(4) as pool:
        pool.submit(server.lookup, 0, go=True, seconds=1)
        server.await_metric("unbent_runs_total", 1)
        assert list(pool.map(lambda at: server.lookup(*at, output=output), [[0], [1, 0], [last]])) == expected
        assert server.metric('unbent_runs_total{model="lookup"}') == 1 + runs


def test_a_port_in_use_is_an_error(server, folder):
    assert (
        "in use"
        in command("serve", folder / "log.onnx", "--port", server.address.split(":")[1], status=2).stderr
    )


@pytest.mark.parametrize("seconds", [1, pytest.param(60, marks=pytest.mark.full)])
def test_32_clients_lose_and_mix_up_no_reply(folder, seconds):
    session = make_session(folder / "minilm.onnx")

    def ask_again_and_again(seed, until):
        ids = np.random.default_rng(seed).integers(128, size=(1, 8 + seed % 4))
        feed = {"ids": ids, "mask": np.ones_like(ids)}
        (answer,), count = session.run(None, feed), 0
        with server.client() as client:
            while count == 0 or time.monotonic() < until:
                assert_right(client.infer("minilm", inputs_of(feed)).as_numpy("hidden"), answer)
                count += 1
        return count

    with serving(folder / "minilm.onnx", "--batch", "minilm:8") as server, ThreadPoolExecutor(32) as pool:
        count, memory = 0, []
        for share in (0.25, 0.75):
            count += sum(pool.map(ask_again_and_again, range(32), [time.monotonic() + share * seconds] * 32))
            memory.append(server.metric("process_resident_memory_bytes"))
        assert server.metric('unbent_requests_total{model="minilm",status="200"}') == count
        assert memory[1] - memory[0] < 16 * 2**20
