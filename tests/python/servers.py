"""Starts `unbent serve` on loopback, and talks to it."""

import http.client
import json
import re
import socket
import subprocess
import time
from contextlib import closing, contextmanager

import onnx
import tritonclient.http as triton
from support import COMMAND, PATIENCE, parse_model
from tritonclient.utils import np_to_triton_dtype

# A row with `go` set keeps the run from ending; the sum mixes the rows.
GRAPHS = {
    "lookup": """g (int64[n] at, bool[n] go) => (int64[n] y, int64 total) <int64[3] table = {10, 20, 30}> {
        set = NonZero(go)  count = Size(set)  any = Cast<to = 9>(count)
        found = Gather(table, at)  total = ReduceSum<keepdims = 0>(found)
        y = Loop("", any, found) <body = b (int64 i, bool c, int64[?] s) => (bool d, int64[?] t) {
            d = Identity(c)  t = Neg(s) }> }""",
    "log": "g (float[n] x) => (float[n] y) { y = Log(x) }",
}


class Server:
    def __init__(self, process):
        self.process = process
        self.address = json.loads(process.stdout.readline())["url"].removeprefix("http://")
        assert self.address.startswith("127.0.0.1:")

    def connect(self):
        return closing(http.client.HTTPConnection(self.address, timeout=PATIENCE))

    def socket(self):
        return socket.create_connection(("127.0.0.1", int(self.address.split(":")[1])), PATIENCE)

    def client(self):
        return triton.InferenceServerClient(self.address, network_timeout=PATIENCE)

    def ask(self, path, body=None, headers=None):
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def infer(self, model, feed, **options):
        with self.client() as client:
            return client.infer(model, inputs_of(feed), **options)

    def statistics(self, model):
        with self.client() as client:
            return client.get_inference_statistics(model)["model_stats"][-1]

    def lookup(self, *at, go=False, seconds=0, output="y"):
        inputs = [tensor("at", "INT64", list(at)), tensor("go", "BOOL", [go] * len(at))]
        request = {
            "inputs": inputs,
            "outputs": [{"name": output}],
            "parameters": {"timeout": int(seconds * 1e6)},
        }
        status, text = self.ask("/v2/models/lookup/infer", json.dumps(request))
        return json.loads(text)["outputs"][0]["data"] if status == 200 else status

    def metric(self, name):
        return float(re.search(rf"(?m)^{re.escape(name)} (\S+)$", self.ask("/metrics")[1])[1])

    def await_metric(self, name, value, labels='model="lookup"'):
        deadline = time.monotonic() + PATIENCE
        while self.metric(f"{name}{{{labels}}}") != value:
            assert time.monotonic() < deadline
            time.sleep(0.005)


def tensor(name, datatype, data, **more):
    return {"name": name, "datatype": datatype, "shape": [len(data)], "data": data} | more


@contextmanager
def serving(path, *flags, **options):
    with subprocess.Popen(
        [COMMAND, "serve", path, "--port", "0", "--json", *flags], stdout=subprocess.PIPE, **options
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def inputs_of(feed, binary=True):
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in feed.items()
    ]


def add_model(repository, name, *graphs, config=None):
    """In Triton's layout, with a version for each graph."""
    for version, graph in enumerate(graphs, 1):
        (repository / name / str(version)).mkdir(parents=True, exist_ok=True)
        onnx.save(parse_model(graph), repository / name / f"{version}/model.onnx")
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)
    return repository / name
