"""`unbent serve` in place of Triton: its repository, config.pbtxt and extensions, through its own client."""

import json
import os
import re
import runpy
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import tritonclient
from google.protobuf import json_format, text_format
from servers import GRAPHS, add_model, inputs_of, serving, tensor
from support import FIXTURES, ROOT, command, examples_of, execute, parse_model, python, python_of
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException

EXPLICIT = ["--model-control-mode=explicit"]
X = np.float32([[1, 5, 10, 4]])


def times(factor):
    return f"g (float[n, 4] x) => (float[n, 4] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"


def factor_of(server, name="m", **options):
    return server.infer(name, {"x": X}, **options).as_numpy("y")[0, 0]


def refused(words, status="400"):
    return pytest.raises(InferenceServerException, match=rf"^\[{status}\] .*{re.escape(words)}")


CONFIG = """
# Every spelling of Protobuf's text format.
name: "con" 'figured'  platform: "onnxruntime_\\x6fnn\\170";
max_batch_size: 0x8,
input [ { name: "x", data_type: TYPE_FP32, format: FORMAT_NONE, dims: [ 2, 2 ], reshape: { shape: [ 4 ] } } ]
output < name: "y" data_type: TYPE_FP32 dims: 4 label_filename: "labels.txt" >
output: { name: "sum" data_type: TYPE_FP32 dims: [ 1 ] reshape { shape: [ ] } }
batch_input: []
version_policy: { latest: { num_versions: 2 } }
instance_group [ { count: 3 kind: KIND_CPU }, { kind: KIND_CPU } ]
dynamic_batching { preferred_batch_size: [ 2, 4 ] max_queue_delay_microseconds: 100 }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
optimization { execution_accelerators { gpu_execution_accelerator : [ { name : "tensorrt" } ] } }
"""
CONFIGURED = """g (float[n, 4] x) => (float[n, 4] y, float[n] sum, float[n, 4] unlisted) <int64[1] axis = {1}> {
    y = Identity(x)  sum = ReduceSum<keepdims = 0>(x, axis)  unlisted = Neg(x) }"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    newest = add_model(repository, "newest", times(1), times(2), times(3))
    (newest / "2").rename(newest / "10")
    shutil.copytree(newest / "1", newest / "011")
    add_model(repository, "all", times(1), times(2), config="version_policy { all {} }")
    add_model(
        repository, "some", *map(times, [1, 2, 3]), config="version_policy { specific { versions: [1, 2] } }"
    )
    (add_model(repository, "configured", CONFIGURED, config=CONFIG) / "labels.txt").write_text(
        "a\r\nb\nc:d\n"
    )
    add_model(repository, "lookup", GRAPHS["lookup"])
    add_model(repository, "log", GRAPHS["log"], config="")
    add_model(repository, "text", "g (string[n] x) => (string[n] y) { y = Identity(x) }")
    add_model(repository, "counts", "g (int64[3] x) => (int64[3] y) { y = Identity(x) }")
    add_model(repository, "rows", "g (float[n, m] x) => (float[n, m] y) { y = Neg(x) }")
    add_model(repository, "cube", "g (float[n, m, k] x) => (float[n, m, k] y) { y = Neg(x) }")
    add_model(repository, "completed", times(1), config="dynamic_batching {}")
    plan = add_model(repository, "plan", times(7), config='backend: "tensorrt"') / "1"
    command("trtexec", f"--onnx={plan}/model.onnx", f"--saveEngine={plan}/model.plan", "--skipInference")
    onnx.save(parse_model(times(1)), plan / "model.onnx")
    onnx.save(parse_model(times(9)), repository / "flat.onnx")
    (repository / "parts/1/model.onnx").mkdir(parents=True)
    onnx.save(parse_model(times(8)), repository / "parts/1/model.onnx/model.onnx")
    (repository / "checkpoints/100").mkdir(parents=True)
    with serving(repository) as server:
        yield server


def test_versions(server):
    names = ["newest", "all", "some", "plan", "parts", "flat"]
    assert [factor_of(server, name) for name in names] == [2, 2, 2, 7, 8, 9]
    assert factor_of(server, "all", model_version="1") == 1
    assert server.infer("newest", {"x": X}).get_response()["model_version"] == "10"
    with refused("no version '3'", "404"):
        factor_of(server, "some", model_version="3")
    with server.client() as client:
        assert [client.get_model_metadata(name)["versions"] for name in names[:2]] == [["10"], ["1", "2"]]
        index = client.get_model_repository_index()
        assert [entry for entry in index if entry["name"] in ("all", "checkpoints")] == [
            {"name": "all", "version": version, "state": "READY"} for version in "12"
        ]
    assert server.metric('unbent_runs_total{model="all",version="1"}') == 1


def triton_schema():
    """Triton's own ModelConfig, without the package around it, which needs gRPC."""
    path = os.path.join(os.path.dirname(tritonclient.__file__), "grpc/model_config_pb2.py")
    return runpy.run_path(path)["ModelConfig"]


def test_the_configuration_is_read_as_triton_reads_it(server):
    schema = triton_schema()
    with server.client() as client:
        found = json_format.ParseDict(client.get_model_config("configured"), schema())
        bare = client.get_model_config("newest")
        assert client.get_model_config("completed")["max_batch_size"] == 4
        assert client.get_model_metadata("configured")["inputs"][0]["shape"] == [-1, 2, 2]
    written = text_format.Parse(CONFIG, schema())
    for field in ("name", "platform", "max_batch_size", "input", "output", "version_policy", "parameters"):
        assert getattr(found, field) == getattr(written, field), field
    assert found.dynamic_batching.preferred_batch_size == [2, 4]
    assert [group.count for group in found.instance_group] == [3, 2]
    assert (bare["max_batch_size"], bare["input"][0]["dims"]) == (0, [-1, 4])


def test_requests_are_held_to_the_configuration(server):
    result = server.infer("configured", {"x": X.reshape(1, 2, 2)})
    assert [output["name"] for output in result.get_response()["outputs"]] == ["y", "sum"]
    assert (result.as_numpy("y").tolist(), result.as_numpy("sum").tolist()) == (X.tolist(), [[20]])
    with refused("input 'x': expected the shape [-1, 2, 2], found [1, 4]"):
        server.infer("configured", {"x": X})
    with refused("at most 8"):
        server.infer("configured", {"x": np.zeros((9, 2, 2), np.float32)})
    with refused("no output is named 'unlisted'"):
        server.infer("configured", {"x": X.reshape(1, 2, 2)}, outputs=[InferRequestedOutput("unlisted")])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("model", "x", "count", "expected"),
    [
        (
            "configured",
            np.float32([[[1, 5], [10, 4]], [[np.nan, -0.5], [-0.5, 0.25]]]),
            3,
            [["10:2:c:d", "5:1:b", "4:3"], ["0.25:3", "-0.5:1:b", "-0.5:2:c:d"]],
        ),
        ("rows", np.float32([[1, 2], [4, 3]]), 1, [["-1:0"], ["-3:1"]]),
        ("counts", np.int64([2**62, 2**62 + 1, -1]), 9, [f"{2**62 + 1}:1", f"{2**62}:0", "-1:2"]),
    ],
)
def test_class_count(server, model, x, count, expected, binary):
    result = server.infer(model, {"x": x}, outputs=[InferRequestedOutput("y", binary, class_count=count)])
    assert result.as_numpy("y").astype(str).tolist() == expected


def raw(server, model, body):
    with server.connect() as connection, server.client() as client:
        connection.request(
            "POST", f"/v2/models/{model}/infer", body, {"Inference-Header-Content-Length": "0"}
        )
        reply = connection.getresponse()
        if reply.status != 200:
            return reply.status, json.loads(reply.read())["error"]
        length = reply.getheader("Inference-Header-Content-Length")
        return client.parse_response_body(reply.read(), header_length=length).as_numpy("y").tolist()


def test_raw_binary_requests(server):
    assert raw(server, "configured", X.tobytes()) == X.tolist()
    assert raw(server, "rows", X.tobytes()) == (-X).tolist()
    assert raw(server, "flat", X.tobytes() * 2) == (9 * X).tolist() * 2
    assert raw(server, "log", np.float32([1, 1]).tobytes()) == [0, 0]
    assert raw(server, "text", b"\xff{any") == [b"\xff{any"]
    for model, body, words in [
        ("configured", X.tobytes() * 2, "expected 16 bytes"),
        ("log", b"12345", "found 5"),
        ("lookup", b"1", "1 input"),
        ("cube", X.tobytes(), "one open size"),
    ]:
        status, error = raw(server, model, body)
        assert status == 400 and words in error


def test_what_is_not_supported_is_refused_by_name(server):
    for options, name in [
        ({"sequence_id": 7}, "sequence_id"),
        ({"sequence_id": "a", "sequence_start": True}, "sequence_start"),
        ({"priority": 1}, "priority"),
        ({"parameters": {"temperature": 0}}, "temperature"),
    ]:
        with refused(f"'{name}'"):
            factor_of(server, "flat", **options)
    with refused("needs numbers"):
        server.infer(
            "text", {"x": np.array([b"a"], object)}, outputs=[InferRequestedOutput("y", class_count=1)]
        )
    with server.client() as client:
        for call, words in [
            (client.get_system_shared_memory_status, "'systemsharedmemory' is not supported"),
            (client.unregister_cuda_shared_memory, "'cudasharedmemory' is not supported"),
            (lambda: client.get_trace_settings("flat"), "'trace' is not supported"),
            (client.get_log_settings, "'logging' is not supported"),
            (lambda: client.load_model("flat"), "--model-control-mode=explicit"),
            (lambda: client.unload_model("flat"), "--model-control-mode=explicit"),
        ]:
            with refused(words):
                call()
    request = {"inputs": [tensor("x", "FP32", [1])], "parameters": {"sequence_id": 0, "sequence_end": False}}
    assert server.ask("/v2/models/log/infer", json.dumps(request))[0] == 200


def test_statistics(tmp_path):
    add_model(tmp_path, "m", times(1), times(2), config="max_batch_size: 4 version_policy { all {} }")
    with serving(tmp_path) as server, server.client() as client:
        for rows in (1, 3, 3):
            server.infer("m", {"x": X.repeat(rows, 0)})
        with refused("at most 4"):
            server.infer("m", {"x": X.repeat(5, 0)})
        unused, used = client.get_inference_statistics()["model_stats"]
        assert client.get_inference_statistics("m", "1")["model_stats"] == [unused]
    assert (unused["inference_count"], unused["last_inference"]) == (0, 0)
    assert (used["version"], used["inference_count"], used["execution_count"]) == ("2", 7, 3)
    assert abs(used["last_inference"] / 1e3 - time.time()) < 600
    durations = used["inference_stats"]
    assert [durations[name]["count"] for name in ("success", "fail", "queue", "compute_infer")] == [
        3,
        1,
        3,
        3,
    ]
    assert durations["success"]["ns"] > durations["queue"]["ns"] + durations["compute_infer"]["ns"] > 0
    assert [(batch["batch_size"], batch["compute_infer"]["count"]) for batch in used["batch_stats"]] == [
        (1, 1),
        (3, 2),
    ]


BAD_CONFIGS = {
    "sequence_batching { oldest {} }": "line 1: 'sequence_batching': this setting is not supported",
    "\nensemble_scheduling {}": "line 2: 'ensemble_scheduling'",
    "batch_input [{ kind: BATCH_ELEMENT_COUNT }]": "'batch_input'",
    "max_batch_sise: 1": "'max_batch_sise'",
    "dynamic_batching { priority_levels: 2 }": "priority_levels is not supported",
    "dynamic_batching { delay: 2 }": "'dynamic_batching.delay'",
    "dynamic_batching { default_queue_policy { timeout_action: DELAY } }": "expected REJECT, found DELAY",
    "max_batch_size: 2 dynamic_batching { preferred_batch_size: 3 }": "from 1 to 2, found 3",
    "model_transaction_policy { decoupled: True }": "decoupled is not supported",
    "instance_group { kind: KIND_MODEL }": "found KIND_MODEL",
    'parameters { key: "mean" value { string_value: "0.5" } }': "'mean' is not supported",
    'input { name: "x" allow_ragged_batch: true }': "allow_ragged_batch is not supported",
    'input { name: "z" }': "no input is named 'z'",
    'input { name: "x" optional: true }': "the model needs it",
    'input { name: "x" data_type: TYPE_FP16 }': "data_type, TYPE_FP32, found TYPE_FP16",
    'input { name: "x" dims: [4] }': "shape, [-1, 4], found [4]",
    'input { name: "x" dims: [-1, 5] reshape { shape: [-1, 4] } }': "cannot be reshaped",
    'output { name: "y" label_filename: "absent.txt" }': "absent.txt",
    'output { name: "y" label_filename: "../labels.txt" }': "with no folder",
    'default_model_filename: "../1/model.onnx"': "with no folder",
    'default_model_filename: "other.onnx"': "has no other.onnx",
    "version_policy { specific { versions: 2 } }": "version 2, which has no folder",
    'name: "other"': "expected 'm'",
    'backend: "python"': "found 'python'",
    'platform: "ensemble"': "found 'ensemble'",
    "max_batch_size: 1 max_batch_size: 2": "given twice",
    'max_batch_size: "1"': "expected a number",
    'name: "m': "expected the end of the string",
    "input [ { ": "expected a field or '}', found the end",
    "a {" * 100: "nest past",
}


@pytest.mark.parametrize("config", BAD_CONFIGS, ids=lambda config: config[:40])
def test_a_setting_is_refused_by_name(tmp_path, config):
    add_model(tmp_path, "m", times(1), config=config)
    error = command("serve", tmp_path, "--port=0", status=2).stderr
    assert "model 'm'" in error and BAD_CONFIGS[config] in error


def test_a_setting_with_no_effect_gets_a_line(tmp_path):
    add_model(
        tmp_path,
        "m",
        times(2),
        config="optimization { cuda { graphs: true } } instance_group { kind: KIND_GPU }",
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    with serving(tmp_path, stderr=subprocess.PIPE, env=hidden) as server:
        assert factor_of(server) == 2
        assert b"it runs on the CPU" in server.process.stderr.readline()
        assert b"optimization has no effect" in server.process.stderr.readline()


def test_an_optional_input_and_batches_of_two_sizes(tmp_path):
    graph = "g (float[n, 4] x, float[m, 1] k) => (float[n, 4] y) <float[1, 1] k = {2}> { y = Mul(x, k) }"
    add_model(tmp_path, "m", graph, config='max_batch_size: 4 input { name: "k" dims: 1 optional: true }')
    with serving(tmp_path) as server, server.client() as client:
        assert factor_of(server) == 2
        pending = client.async_infer("m", inputs_of({"x": X, "k": np.float32([[3]])}))
        assert pending.get_result().as_numpy("y").tolist() == (3 * X).tolist()
        with refused("input 'k': expected a batch of 2 like the other inputs, found 1"):
            server.infer("m", {"x": X.repeat(2, 0), "k": np.float32([[3]])})


@pytest.mark.parametrize(
    ("path", "flags", "words"),
    [
        (".", ["--model-control-mode=poll"], "found 'poll'"),
        (".", ["--load-model=m"], "needs --model-control-mode=explicit"),
        (".", [*EXPLICIT, "--load-model=n"], "model 'n': the repository has no such model"),
        ("m/1/model.onnx", EXPLICIT, "need a folder"),
        ("m", [], "no NAME/1/model.onnx"),
    ],
)
def test_a_wrong_command_line(tmp_path, path, flags, words):
    add_model(tmp_path, "m", times(1), config="")
    assert words in command("serve", tmp_path / path, "--port=0", *flags, status=2).stderr


def test_instances_run_at_once(tmp_path):
    add_model(tmp_path, "lookup", GRAPHS["lookup"], config="instance_group { count: 2 }")
    with ThreadPoolExecutor() as pool, serving(tmp_path) as server:
        endless = pool.submit(server.lookup, 0, go=True)
        server.await_metric("unbent_runs_total", 1, 'model="lookup",version="1"')
        assert (server.lookup(1), endless.done()) == ([20], False)


def test_load_reload_and_unload(tmp_path):
    add_model(tmp_path, "first", times(5))
    with serving(tmp_path, *EXPLICIT, "--load-model=first") as server, server.client() as client:
        add_model(tmp_path, "m.v2", times(1))
        assert [entry["state"] for entry in client.get_model_repository_index()] == ["READY", "UNAVAILABLE"]
        assert len(json.loads(server.ask("/v2/repository/index", '{"ready": true}')[1])) == 1
        assert client.is_server_ready() and not client.is_model_ready("m.v2")
        client.load_model("m.v2")
        assert factor_of(server, "m.v2") == 1
        add_model(tmp_path, "m.v2", times(1), times(2))
        assert factor_of(server, "m.v2") == 1
        client.load_model("m.v2")
        assert factor_of(server, "m.v2") == 2 and not client.is_model_ready("m.v2", "1")
        client.unload_model("m.v2", unload_dependents=True)
        unloaded = {"name": "m.v2", "version": "2", "state": "UNAVAILABLE", "reason": "unloaded"}
        assert client.get_model_repository_index()[1] == unloaded
        with refused("not loaded", "404"):
            factor_of(server, "m.v2")
        assert factor_of(server, "first") == 5


def test_a_failed_reload_keeps_the_old_model_serving(tmp_path):
    """Its file is large enough to be mapped, and is overwritten in place."""
    folder = add_model(tmp_path, "m", times(1))
    model = parse_model("g (int64[n] x) => (int64[n] y, int64[n] z) { y = Gather(table, x)  z = Neg(y) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(500_000), "table"))
    onnx.save(model, folder / "1/model.onnx")
    with serving(tmp_path, *EXPLICIT, "--load-model=*") as server, server.client() as client:
        for file, words in [("1/model.onnx", "version 1"), ("config.pbtxt", "config.pbtxt")]:
            (folder / file).write_text("broken")
            with refused(words):
                client.load_model("m")
            # Asking for one output compiles a variant, which reads the model again.
            result = server.infer("m", {"x": np.int64([499_999])}, outputs=[InferRequestedOutput("y")])
            assert result.as_numpy("y").tolist() == [499_999]
            assert client.get_model_repository_index() == [{"name": "m", "version": "1", "state": "READY"}]


@pytest.mark.parametrize("change", ["load_model", "unload_model"])
def test_requests_in_flight_finish_on_the_old_model(tmp_path, change):
    add_model(tmp_path, "lookup", GRAPHS["lookup"])
    labels = 'model="lookup",version="1"'
    with serving(tmp_path, *EXPLICIT, "--load-model=lookup") as server, ThreadPoolExecutor() as pool:
        running = pool.submit(server.lookup, 0, go=True, seconds=2)
        server.await_metric("unbent_runs_total", 1, labels)
        waiting = pool.submit(server.lookup, 1)
        server.await_metric("unbent_requests_in_flight", 2, labels)
        add_model(tmp_path, "lookup", GRAPHS["lookup"].replace("20,", "21,"))
        with server.client() as client:
            getattr(client, change)("lookup")
        assert server.lookup(1) == ([21] if change == "load_model" else 404)
        assert (running.result(), waiting.result()) == (504, [20])


def test_nothing_is_loaded_from_outside_the_repository(tmp_path):
    repository = tmp_path / "repository"
    outside = add_model(tmp_path, "repository2", times(3), config="secret: 1")
    inside = add_model(repository, "m", times(1))
    shutil.copytree(FIXTURES / "minilm", repository / "data/1")
    shutil.copy(FIXTURES / "minilm/model.onnx.data", outside)
    add_model(repository, "labels", times(1), config='output { name: "y" label_filename: "l" }')
    links = {
        "whole": outside,
        "flat.onnx": outside / "1/model.onnx",
        "version/1": outside / "1",
        "file/1/model.onnx": outside / "1/model.onnx",
        "config/config.pbtxt": outside / "config.pbtxt",
        "labels/l": outside / "config.pbtxt",
        "data/1/model.onnx.data": outside / "model.onnx.data",
    }
    for link, target in links.items():
        (repository / link).parent.mkdir(parents=True, exist_ok=True)
        (repository / link).unlink(missing_ok=True)
        (repository / link).symlink_to(target)
    (repository / "alias").symlink_to(inside)
    (tmp_path / "current").symlink_to(repository)

    with serving(tmp_path / "current", *EXPLICIT) as server, server.client() as client:
        for link in links:
            with refused("leads out of the repository"):
                client.load_model(re.split("[/.]", link)[0])
        for name in ["..", ".", "", "../repository2", "..%2Frepository2", "m/../m", "m/1", outside]:
            for action in ("load", "unload"):
                status, text = server.ask(f"/v2/repository/models/{name}/{action}", "")
                assert status == 400 and "no such model" in text
        with refused("no null byte"):
            client.load_model("m\0")
        with refused("'config'"):
            client.load_model("m", config="{}")
        with refused("'file:1/model.onnx'"):
            client.load_model("m", config="{}", files={"file:1/model.onnx": b"any"})
        assert server.ask("/v2/repository/index", '{"ready": true}') == (200, "[]")
        client.load_model("alias")
        assert factor_of(server, "alias") == 1


def test_links_may_lead_anywhere_when_clients_cannot_load(tmp_path):
    (tmp_path / "repository").mkdir()
    (tmp_path / "repository/m").symlink_to(add_model(tmp_path, "elsewhere", times(3)))
    with serving(tmp_path / "repository") as server:
        assert factor_of(server) == 3


def test_the_manuals_example(tmp_path):
    (layout,) = [text for _, text in examples_of("triton.md") if "config.pbtxt" in text]
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    *making, starting = layout.strip().splitlines()
    execute("bash", "-ec", "\n".join(making), cwd=tmp_path)
    with serving(*starting.split()[2:], cwd=tmp_path) as server:
        python(python_of("triton.md").replace("localhost:8000", server.address))
