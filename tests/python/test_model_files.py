"""Model files in the forms that users have them, and files that are wrong."""

import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import FIXTURES, make_session, parse_model

import unbent

# Large enough for its file to be mapped, and for it to be a view of that.
WEIGHTS = np.arange(400_000, dtype=np.float32)
X = np.float32([1, 2])
FUNCTION = '<domain: "other", opset_import: ["": 21, "other": 1]>'


def holding(tensor):
    """A model that gives a tensor, dense or sparse."""
    is_sparse = isinstance(tensor, onnx.SparseTensorProto)
    (tensor.values if is_sparse else tensor).name = "w"
    graph = helper.make_graph(
        [helper.make_node("Identity", ["w"], ["y"])], "g", [], [onnx.ValueInfoProto(name="y")]
    )
    (graph.sparse_initializer if is_sparse else graph.initializer).append(tensor)
    return helper.make_model(graph)


def given_by(model):
    return make_session(model).run(None, {})[0]


def save_external(folder, location, data=WEIGHTS, **entries):
    tensor = TensorProto(data_type=TensorProto.FLOAT, dims=data.shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(holding(tensor).SerializeToString())
    return folder / "model.onnx"


def assert_refused(model, words):
    with pytest.raises(unbent.Error, match=words):
        make_session(model)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype",
    [
        *(np.float16, np.float32, np.float64, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32),
        *(
            np.int64,
            np.uint64,
            np.bool_,
            ml_dtypes.bfloat16,
            ml_dtypes.float8_e4m3fn,
            ml_dtypes.float4_e2m1fn,
        ),
        *(ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2),
    ],
)
def test_raw_data_and_typed_fields(dtype, raw):
    array = np.array([1, 0, -1, -2, 1]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    found = given_by(
        holding(numpy_helper.from_array(array) if raw else helper.make_tensor("w", code, [5], array))
    )
    assert found.dtype == array.dtype and found.tolist() == array.tolist()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(X), numpy_helper.from_array(np.array(indices)), [2, 3]
    )
    assert given_by(holding(sparse)).tolist() == [[0, 1, 0], [0, 0, 2]]


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("value_int", 3),
        ("value_ints", [1, 2]),
        ("value_float", 0.5),
        ("value_floats", [0.5]),
        ("value_strings", ["a", ""]),
    ],
)
def test_forms_of_constant(attribute, value):
    model = holding(numpy_helper.from_array(X))
    model.graph.node[0].CopyFrom(helper.make_node("Constant", [], ["y"], **{attribute: value}))
    assert given_by(model).tolist() == value


def test_unsorted_nodes_wrong_value_info_and_dead_unknown_nodes():
    model = parse_model("""g (bool c, float[2] x) => (int64[7] y) <float[9,9] a> {
        y = If(c) <then_branch = t () => (float[2] r) { r = Neg(s)  s = Add(b, a) }, else_branch = e () => (float[2] a) { }>
        unused = other.Unknown(b)  b = Mul(a, a)  a = Add(x, x) }""")
    session = make_session(model)
    assert [session.run(None, {"c": np.array(c), "x": X})[0].tolist() for c in (True, False)] == [
        [-6, -20],
        [2, 4],
    ]


def test_functions_with_defaults_absent_inputs_and_subgraphs():
    model = parse_model(f"""g (bool c, float[2] x) => (float[2] y, float[2] z) {{
            y = other.F(c, x)  z = other.F<scale = 3.0>(c, x, x) }}
        {FUNCTION} F <scale: float = 2.0> (c, x, extra) => (y) {{
            y = If(c) <then_branch = t () => (float[2] r) {{ k = Constant<value_float: float = @scale>()  r = Mul(x, k) }},
                       else_branch = e () => (float[2] s) {{ has = OptionalHasElement(extra)  k = Cast<to = 1>(has)  s = Mul(x, k) }}> }}""")
    session = make_session(model)
    assert np.array(session.run(None, {"c": np.array(True), "x": X})).tolist() == [[2, 4], [3, 6]]
    assert np.array(session.run(None, {"c": np.array(False), "x": X})).tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize("offset", [0, 3, 2**32 + 64])
def test_external_data_at_any_offset(tmp_path, offset):
    path = save_external(tmp_path / "modèle à part", "poids/w 1.bin", offset=offset)
    (path.parent / "poids").mkdir()
    with open(path.parent / "poids/w 1.bin", "wb") as file:
        file.seek(offset)
        file.write(WEIGHTS.tobytes())
    assert np.array_equal(given_by(path), WEIGHTS)


def test_external_data_through_the_links_of_a_hub_cache(tmp_path):
    save_external(tmp_path / "blobs", "model.onnx_data").rename(tmp_path / "blobs/aa")
    WEIGHTS.tofile(tmp_path / "blobs/bb")
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/bb")
    assert np.array_equal(given_by(snapshot / "model.onnx"), WEIGHTS)


@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        ("../w.bin", {}, "leaves the model's folder"),
        ("a/../../w.bin", {}, "leaves the model's folder"),
        ("{folder}/w.bin", {}, "leaves the model's folder"),
        ("", {}, "no valid location"),
        ("w.bin\0", {}, "no valid location"),
        ("gone.bin", {}, "gone.bin.*No such file"),
        ("pointer", {}, "Git LFS pointer"),
        ("w.bin", {"offset": 4}, "cut off"),
        ("w.bin", {"offset": 2**64 - 1}, "cut off"),
        ("w.bin", {"offset": -4}, "not a size"),
        ("w.bin", {"length": 8}, "takes 1600000 bytes, but its data has 8"),
    ],
)
def test_wrong_external_data(tmp_path, location, entries, words):
    path = save_external(tmp_path / "model", location.format(folder=tmp_path), **entries)
    for folder in (tmp_path, path.parent):
        WEIGHTS.tofile(folder / "w.bin")
    (path.parent / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(path, words)


def test_external_data_needs_a_path(tmp_path):
    assert_refused(save_external(tmp_path, "w.bin").read_bytes(), "must be loaded by its path")


def test_a_file_that_changes_under_a_session(tmp_path):
    model = parse_model("g (float[] x) => (float[] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    session, one = make_session(tmp_path / "model.onnx"), np.float32([1])
    session.run(None, {"x": one})
    (tmp_path / "model.onnx").write_bytes(b"")
    assert np.array_equal(session.run(None, {"x": one})[0], WEIGHTS + 1)
    with pytest.raises(unbent.Error, match="overwritten"):
        session.run(None, {"x": one[None]})


def checkpoint():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><body>Not found</body></html>", "HTML page"),
        (checkpoint(), "PyTorch checkpoint"),
        (pickle.dumps({"weight": [1]}, protocol=2), "PyTorch checkpoint"),
        (b'\x10\0\0\0\0\0\0\0{"a":{"b":"F32"}}', "safetensors"),
        ((FIXTURES / "viterbi/model.onnx").read_bytes()[:2000], "cut off"),
        (b"plain words", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(tmp_path, contents, words):
    (tmp_path / "model.onnx").write_bytes(contents)
    assert_refused(tmp_path / "model.onnx", f"model.onnx.*{words}")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dims": [2**40, 2**40]}, "too large|overflow|past"),
        ({"dims": [-1]}, "negative"),
        ({"dims": [1] * 17, "float_data": [0]}, "limit of 16"),
        ({"dims": [2**30], "raw_data": b"1234"}, "takes 4294967296 bytes, but its data has 4"),
        ({"dims": [3], "float_data": [1, 2]}, "takes 12 bytes, but its data has 8"),
        ({"dims": [2**30], "data_type": TensorProto.STRING}, "0 elements"),
        ({"dims": [1], "data_type": TensorProto.COMPLEX64}, "not supported"),
    ],
)
def test_wrong_tensors(fields, words):
    assert_refused(
        holding(TensorProto(**{"data_type": TensorProto.FLOAT, **fields})), f"tensor 'w'.*({words})"
    )


@pytest.mark.parametrize(("index", "shape", "words"), [(6, [2, 3], "index 6"), (0, [2**40], "limit")])
def test_wrong_sparse_tensors(index, shape, words):
    arrays = map(numpy_helper.from_array, (X[:1], np.array([index])))
    assert_refused(holding(helper.make_sparse_tensor(*arrays, shape)), words)


def calls(count, body):
    """Functions of which each calls the next, as `body` says."""
    chain = "".join(
        f"{FUNCTION} F{i} (x) => (y) {{ {body.format(f'other.F{i + 1}')} }}" for i in range(count)
    )
    return f"y = other.F0(x) }} {chain} {FUNCTION} F{count} (x) => (y) {{ y = Neg(x)"


WRONG_GRAPHS = {
    "cycle": "y = Add(x, z)  z = Neg(y)",
    "cycle through the value 'y'": """y = If(c) <then_branch = t () => (float[2] a) { a = Neg(y) },
        else_branch = e () => (float[2] x) { }>""",
    "'z' is not defined": "y = Add(x, z)",
    "'y' is defined twice": "y = Neg(x)  y = Abs(x)",
    "'F' is recursive": f"y = other.F(x) }} {FUNCTION} F (x) => (y) {{ y = other.F(x)",
    "limit of 100 levels": calls(200, "y = {}(x)"),
    "functions expand past the limit": calls(60, "t = {0}(x)  y = {0}(t)"),
    "'else_branch' is missing": "y = If(c) <then_branch = t () => (float[2] x) { }>",
    "expected 3 inputs of the body, found 2": 'y = Loop("", c, x) <body = b (int64 i, bool d) => (bool d, float[2] x) { }>',
    "node 'sum' .Add.: input 1 is missing": "[sum] y = Add(x)",
    "attribute 'axis' must be an integer": "y = Concat<axis = 0.5>(x, x)",
    "Mystery .opset 21., other.Riddle": """y = If(c) <then_branch = t () => (float[2] a) { a = Mystery(x) },
        else_branch = e () => (float[2] b) { b = other.Riddle(x) }>""",
}


@pytest.mark.parametrize("words", WRONG_GRAPHS)
def test_wrong_graphs(words):
    assert_refused(f"g (bool c, float[2] x) => (float[2] y) {{ {WRONG_GRAPHS[words]} }}", words)


def test_an_opset_from_the_future():
    graph = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
    assert make_session(parse_model(graph, 29)).run(None, {"x": X})[0].tolist() == [-1, -2]
    assert_refused(parse_model(graph, 30), "opset 30, but this release reads opsets up to 29")


def test_a_long_unsorted_chain_of_constants():
    model = holding(numpy_helper.from_array(X))
    names = ["w", *map(str, range(20_000)), "y"]
    del model.graph.node[:]
    model.graph.node.extend(
        helper.make_node("Neg", [names[i - 1]], [names[i]]) for i in range(len(names) - 1, 0, -1)
    )
    assert given_by(model).tolist() == [-1, -2]


def test_a_huge_constant_is_not_folded_at_load():
    graph = """g () => (float[?,?] y) <int64[2] shape = {4000000, 4000000}> { z = ConstantOfShape(shape)  y = Cos(z) }"""
    with pytest.raises(unbent.Error, match="memory|bytes"):
        make_session(graph).run(None, {})


def test_a_large_external_table_is_not_read_once_overwritten(tmp_path):
    model = parse_model("g (int64[1] at) => (float[1,1024] y) { y = Gather(table, at) }")
    table = np.arange(4096, dtype=np.float32)[:, None].repeat(1024, 1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    session = make_session(tmp_path / "model.onnx")
    np.testing.assert_array_equal(session.run(None, {"at": np.array([7])})[0], table[[7]])
    (tmp_path / "data").write_bytes(b"")
    with pytest.raises(unbent.Error, match="overwritten"):
        session.run(None, {"at": np.array([7])})
