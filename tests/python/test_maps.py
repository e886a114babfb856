"""Models whose input is a map, which DictVectorizer and CastMap read."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import assert_right, command, make_session, onnxruntime_session

import unbent

FLOAT, DOUBLE, INT64, STRING = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING
FRUIT = {"string_vocabulary": ["pear", "fig", "apple"]}


def map_model(key, value, *nodes):
    """Each node is an operator and its attributes, and gives an output."""
    declared = helper.make_value_info(
        "x", helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, None))
    )
    nodes = [
        helper.make_node(op, ["x"], [f"y{i}"], domain="ai.onnx.ml", **details)
        for i, (op, details) in enumerate(nodes)
    ]
    graph = helper.make_graph(
        nodes, "g", [declared], [onnx.ValueInfoProto(name=node.output[0]) for node in nodes]
    )
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 1)],
        ir_version=10,
    )


def check(model, *maps):
    session, oracle = make_session(model), onnxruntime_session(model)
    assert session.get_inputs() == [
        unbent.NodeArg(each.name, each.type, each.shape) for each in oracle.get_inputs()
    ]
    for x in maps:
        for found, answer in zip(session.run(None, {"x": x}), oracle.run(None, {"x": x}), strict=True):
            assert_right(found, answer)


def test_dict_vectorizer():
    check(
        map_model(STRING, FLOAT, ("DictVectorizer", FRUIT)),
        {"apple": 1.5, "pear": -2.0, "kiwi": 7.0},
        {"kiwi": 1.0},
    )
    check(
        map_model(INT64, FLOAT, ("DictVectorizer", {"int64_vocabulary": [7, -3, 7, 2]})),
        {2: 0.5, 7: 3.0, 1: 9.0},
    )


def test_each_reader_of_a_map_has_its_own_keys():
    other = {"string_vocabulary": ["kiwi", "pear"]}
    check(
        map_model(STRING, FLOAT, ("DictVectorizer", FRUIT), ("DictVectorizer", other)),
        {"kiwi": 1.0, "pear": 2.0, "fig": 3.0},
    )


@pytest.mark.parametrize(
    ("value", "x", "answer"),
    [
        (DOUBLE, {5: 0.1}, np.array([[0, 0.1]])),
        (INT64, {5: 2**60 + 1}, np.array([[0, 2**60 + 1]])),
        (STRING, {5: "five", 6: "six"}, np.array([["", "five"]], object)),
        (FLOAT, {}, np.zeros((1, 2), np.float32)),
    ],
)
def test_values_of_each_type(value, x, answer):
    """ONNX Runtime's Python takes only maps of floats."""
    (found,) = make_session(map_model(INT64, value, ("DictVectorizer", {"int64_vocabulary": [1, 5]}))).run(
        None, {"x": x}
    )
    np.testing.assert_array_equal(found, answer, strict=True)


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64"])
@pytest.mark.parametrize("form", [{}, {"map_form": "SPARSE", "max_map": 5}])
def test_cast_map(cast_to, form):
    check(
        map_model(INT64, FLOAT, ("CastMap", {"cast_to": cast_to, **form})),
        {3: -2.7, 0: 1.5, 9: 4.0},
        {1: 8.0},
    )


@pytest.mark.parametrize(("cast_to", "answer"), [("TO_FLOAT", [0, 25, 0]), ("TO_STRING", ["0", "25", "0"])])
def test_cast_map_of_strings(cast_to, answer):
    model = map_model(INT64, STRING, ("CastMap", {"cast_to": cast_to, "map_form": "SPARSE", "max_map": 3}))
    assert make_session(model).run(None, {"x": {1: "25"}})[0].tolist() == [answer]


def test_a_matrix_stands_for_maps(tmp_path):
    onnx.save(map_model(STRING, FLOAT, ("DictVectorizer", FRUIT)), tmp_path / "model.onnx")
    (declared,) = json.loads(command("inspect", tmp_path / "model.onnx", "--json").stdout)["inputs"]
    assert declared == {
        "name": "x",
        "dtype": "float32",
        "shape": [None, 3],
        "labels": ["pear", "fig", "apple"],
    }
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    assert_right(make_session(tmp_path / "model.onnx").run(None, {"x": x})[0], x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({1: 1.0}, "keys that are strings, found 1"),
        ({"fig": "ripe"}, "input 'x'"),
        ({"fig": [1.0, 2.0]}, "input 'x'"),
    ],
)
def test_a_bad_map_is_an_error(x, message):
    with pytest.raises(unbent.Error, match=message):
        make_session(map_model(STRING, FLOAT, ("DictVectorizer", FRUIT))).run(None, {"x": x})


@pytest.mark.parametrize(
    ("key", "nodes", "message"),
    [
        (STRING, [("Binarizer", {})], "only a DictVectorizer can take a map"),
        (INT64, [("DictVectorizer", FRUIT)], "needs attribute 'int64_vocabulary'"),
        (
            INT64,
            [("CastMap", {}), ("DictVectorizer", {"int64_vocabulary": [1]})],
            "cannot also be read by key",
        ),
        (INT64, [("CastMap", {"cast_to": "TO_STRING"})], "only a map of strings"),
    ],
)
def test_other_uses_of_a_map_are_refused(key, nodes, message):
    with pytest.raises(unbent.Error, match=message):
        make_session(map_model(key, FLOAT, *nodes))
