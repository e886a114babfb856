"""What no importer reads is refused when the session is made, and what the schemas define is not."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from single_node import check, floats
from support import make_session, parse_model

import unbent

MICROSOFT = "com.microsoft"
NEWEST_OPSET = 29
# They hold graphs, and have cases of their own below.
CONTROL = {"If", "Loop", "Scan", "SequenceMap", "Constant"}
# So do these, whose cases are in test_searches.py.
CONTROL |= {"BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"}
ALLOW_ANY_ATTRIBUTE = {"LayerNormalization", "SimplifiedLayerNormalization"}
# Inputs that stand for something that is not implemented.
REFUSED_INPUTS = {
    "Attention": {6},
    "GatedAdd": {3},
    "QMoE": {15, 16, 17, 18, 19, 20},
    "VarlenCausalConvWithState": {6, 7},
}
SCHEMAS = [
    schema
    for schema in (*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema())
    if schema.domain in ("", "ai.onnx.ml", MICROSOFT)
    and schema.name not in CONTROL
    and schema.since_version <= NEWEST_OPSET
]


def refusal(schema, inputs, attributes=()):
    """Why a node does not load, if it does not. Its inputs have no declared rank, so no importer runs."""
    names = [f"x{i}" if i in inputs else "" for i in range(max(inputs, default=-1) + 1)]
    # With no input the importer would run, but for a first output that waits for the run.
    nodes = [helper.make_node("Neg", ["late"], ["z"])]
    nodes.append(helper.make_node(schema.name, names, ["y"], name="it", domain=schema.domain))
    nodes[-1].attribute.extend(helper.make_attribute(name, 0) for name in attributes)
    declared = [helper.make_tensor_value_info(name, 1, None) for name in ["late", *names] if name]
    graph = helper.make_graph(nodes, "g", declared, [onnx.ValueInfoProto(name=name) for name in "zy"])
    opsets = {"": 21} | {schema.domain: schema.since_version}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])
    try:
        unbent.InferenceSession(model.SerializeToString(), unbent.SessionOptions(intra_op_num_threads=1))
    except unbent.Error as error:
        return str(error)
    return None


def test_every_schema_loads_whole_and_nothing_more_does():
    swept = set()
    for schema in SCHEMAS:
        least = set(range(schema.min_input))
        if "unsupported operator" in (refusal(schema, least) or ""):
            continue
        swept.add((schema.domain, schema.name))
        label = f"{schema.domain}.{schema.name}-{schema.since_version}"
        refused = REFUSED_INPUTS.get(schema.name, set()) if schema.domain == MICROSOFT else set()
        inputs = set(range(min(schema.max_input, 20))) - refused
        assert refusal(schema, inputs, schema.attributes) is None, label

        if schema.name not in ALLOW_ANY_ATTRIBUTE:
            found = refusal(schema, least, ["novel"]) or ""
            assert f"node 'it' ({schema.name}): attribute 'novel' is not supported" in found, label
        # An importer may take the inputs of a later opset in an earlier one.
        most = max(
            other.max_input
            for other in SCHEMAS
            if other.name == schema.name and other.domain == schema.domain
        )
        for index in refused | ({most} if most < 20 else set()):
            assert f"input {index} ('x{index}') is not supported" in (
                refusal(schema, least | {index}) or ""
            ), label
    assert len(swept) > 230


BODY = "b (int64 i, bool k, float[1] s) => (bool d, float[1] t) { d = Identity(k)  t = %s(s) }"
BRANCHES = (
    "then_branch = t () => (float[1] a) { a = Neg(x) }, else_branch = e () => (float[1] b) { b = %s(x) }"
)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (f"y = If(yes) <{BRANCHES % 'Abs<novel = 1>'}>", "b = Abs.*'novel'"),
        (f"y = If(yes) <novel = 1, {BRANCHES % 'Abs'}>", "y = If.*'novel'"),
        (f"y = Loop(none, yes, x) <body = {BODY % 'Abs<novel = 1>'}>", "t = Abs.*'novel'"),
        (f"y = Loop(none, yes, x) <body = {BODY % 'Abs'}, spare = {BODY % 'Abs'}>", "y = Loop.*'spare'"),
        (
            "y = Scan(x) <num_scan_inputs = 1, directions = [1], body = b (float s) => (float t) { t = Neg(s) }>",
            "'directions'",
        ),
        ("c = Neg<novel = 1>(none)  y = Expand(x, c)", "c = Neg.*'novel'"),
        ("found = NonZero(x)  cut = Squeeze(found)  y = Abs<novel = 1>(cut)", "y = Abs.*'novel'"),
        ("y = Identity<novel = 1>(x)", "'novel'"),
        ("y = Add<broadcast = 1, axis = 0>(x, x)", "'broadcast' is not supported in opset 21"),
        ("y = Relu<consumed_inputs = [0]>(x)", "'consumed_inputs'"),
        ("y = Elu<alpha = 1.0, alpha = 2.0>(x)", "'alpha' is given twice"),
        ("y = Squeeze<axes = [0]>(x, none)", "'axes' or input 1, found both"),
    ],
)
def test_the_refusal_comes_at_load_wherever_the_node_is(nodes, message):
    with pytest.raises(unbent.Error, match=message):
        make_session(f"g (float[1] x) => (float[] y) <bool yes = {{1}}, int64 none = {{0}}> {{ {nodes} }}")


def test_a_switch_of_something_unsupported_is_refused_before_ranks_are_known():
    model = parse_model("g (float[] x) => (float[] y) { y = com.microsoft.Attention<do_rotary = 1>(x, x) }")
    with pytest.raises(unbent.Error, match="'do_rotary' is not supported unless it is 0"):
        make_session(model)


def test_what_cannot_matter_is_let_by():
    session = make_session(
        "g (float[1] x) => (float[1] y) { dead = Abs<novel = 1>(x)  y = Neg<__note = 1>(x) }"
    )
    assert session.run(None, {"x": np.float32([2])})[0] == -2


@pytest.mark.parametrize("given", [False, True])
def test_a_function_passes_on_only_the_attributes_that_it_is_given(given):
    model = parse_model("g (float[1] x) => (float[1] y) { y = other.f%s(x) }" % ("<a = 1>" if given else ""))
    node = helper.make_node("Neg", ["x"], ["y"])
    node.attribute.append(AttributeProto(name="novel", ref_attr_name="a", type=AttributeProto.INT))
    model.functions.append(
        helper.make_function("other", "f", ["x"], ["y"], [node], model.opset_import[:1], ["a"])
    )
    if given:
        with pytest.raises(unbent.Error, match="'novel'"):
            make_session(model)
    else:
        assert make_session(model).run(None, {"x": np.float32([2])})[0] == -2


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [(name, "") for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")]
    + [(name, "alpha") for name in ("Celu", "Elu", "LeakyRelu", "ThresholdedRelu")]
    + [(name, "alpha beta") for name in ("HardSigmoid", "ParametricSoftplus", "ScaledTanh")]
    + [("Selu", "alpha gamma"), ("Selu", "alpha beta gamma")],
)
def test_fused_gemm_reads_the_parameters_of_each_activation(activation, parameters):
    values = {"alpha": 1.2, "beta": 0.3, "gamma": 2.0}
    attributes = {f"activation_{name}": values[name] for name in parameters.split()}
    check(
        f"{MICROSOFT}:FusedGemm", floats(5, 3), floats(3, 4), floats(4), activation=activation, **attributes
    )


def test_fused_gemm_takes_a_second_parameter_without_the_first():
    x, w = np.float32([[1]]), np.float32([[1]])
    check(f"{MICROSOFT}:FusedGemm", x, w, answers=[x * 0.3], activation="HardSigmoid", activation_beta=0.1)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Sigmoid", []),
        ("Tanh", []),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.2]),
    ],
)
def test_fused_conv_adds_its_fourth_input_before_each_activation(activation, parameters):
    inputs = floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3), floats(1, 3, 2, 2)
    attributes = {"activation_params": parameters} if parameters else {}
    check(f"{MICROSOFT}:FusedConv", *inputs, activation=activation, **attributes)
