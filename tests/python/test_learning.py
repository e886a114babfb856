"""Nodes of ai.onnx.ml, and the operators on text that converters put before them."""

import itertools
import json
import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from single_node import check, ints, node_model, onnx_runtime, reals, run
from support import assert_right, command, engine_of, make_session

import unbent

ML = "ai.onnx.ml:"
MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Few enough that features often equal thresholds.
EDGES = [-np.inf, -1.5, -0.0, 0.0, 1e-45, 0.1, 1.0, 2.0, np.inf, np.nan]
LABELS = {"classlabels_strings": ["pear", "fig", "apple"]}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def words(*texts):
    return np.array(texts, object)


def forest(
    role, targets, *, trees=7, depth=6, modes=MODES[:1], splits=EDGES[1:-2], weights=(-1, 1), share=1.0
):
    """Uneven trees on 5 features. A leaf votes for the first of `targets`, and for this `share` of the others."""
    random, nodes, votes = np.random.default_rng(depth), [], []

    def grow(tree, number, left):
        if left == 0 or random.random() < 0.2:
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            chosen = [targets[0], *(target for target in targets[1:] if random.random() < share)]
            votes.extend((tree, number, target, random.uniform(*weights)) for target in chosen)
            return
        test = str(random.choice(modes)), random.integers(5), float(random.choice(splits)), random.integers(2)
        children = next(numbers), next(numbers)
        nodes.append((tree, number, *test, *children))
        grow(tree, children[0], left - 1)
        grow(tree, children[1], left - 1)

    for tree in range(trees):
        numbers = itertools.count(1)
        grow(tree, 0, depth)
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    names = [f"nodes_{name}" for name in names] + [
        f"{role}_{name}" for name in ("treeids", "nodeids", "ids", "weights")
    ]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


def edge_rows(count, dtype=np.float32):
    return np.random.default_rng(1).choice(np.array(EDGES, dtype), (count, 5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES], ids=lambda modes: "+".join(modes))
def test_each_test_of_a_tree_at_the_edges(modes, dtype):
    trees = forest("target", [0], modes=modes, splits=EDGES)
    check(ML + "TreeEnsembleRegressor", edge_rows(300, dtype), n_targets=1, base_values=[0.5], **trees)


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_votes_are_aggregated_and_transformed(function, transform, targets):
    details = {"n_targets": targets, "aggregate_function": function, "post_transform": transform}
    check(
        ML + "TreeEnsembleRegressor", normal(40, 5), **details, **forest("target", range(targets), share=0.2)
    )
    details["base_values"] = [0.5, 1.0, -2.0][:targets]
    check(
        ML + "TreeEnsembleRegressor",
        normal(40, 5),
        **details,
        **forest("target", range(targets), depth=11, trees=2),
    )


@pytest.mark.parametrize(
    ("transform", "weights"), [("PROBIT", (0.001, 0.3)), ("PROBIT", (0.7, 0.999)), ("SOFTMAX_ZERO", (-1, 1))]
)
def test_rarer_transforms(transform, weights):
    trees = forest("target", [0, 1, 2], trees=1, depth=5, weights=weights, share=0.6)
    check(ML + "TreeEnsembleRegressor", normal(40, 5), n_targets=3, post_transform=transform, **trees)


def test_thresholds_and_weights_in_float64_tensors():
    trees = forest("target", [0, 1], splits=[0.1, 1 + 1e-12]) | {"base_values": [0.5, 0.25]}
    for name in ("nodes_values", "target_weights", "base_values"):
        trees[f"{name}_as_tensor"] = numpy_helper.from_array(np.float64(trees.pop(name)))
    x = np.random.default_rng(0).choice([0.1, np.float32(0.1), 1, 1 + 1e-12, 1 + 2e-12], (50, 5))
    check(ML + "TreeEnsembleRegressor", x, n_targets=2, **trees)


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 257, 1100])
def test_neither_threads_nor_the_number_of_rows_change_a_bit(rows):
    model, feed = node_model(
        ML + "TreeEnsembleRegressor",
        [normal(rows, 9)[:, 2:7]],
        n_targets=2,
        **forest("target", [0, 1], trees=1100, depth=3),
    )
    (answer,) = make_session(model, reference=True).run(None, feed)
    for threads in (1, 3):
        np.testing.assert_array_equal(
            make_session(model, intra_op_num_threads=threads).run(None, feed)[0], answer
        )


@pytest.mark.parametrize("x", [normal(30, 5), normal(5), (3 * normal(30, 5)).astype(np.int64)])
@pytest.mark.parametrize("labels", [LABELS, {"classlabels_int64s": [7, 3, 5]}])
def test_a_forest_classifies(x, labels):
    details = {"post_transform": "SOFTMAX", "base_values": [0.1, 0.2, -0.3]}
    model, feed = node_model(
        ML + "TreeEnsembleClassifier",
        [x.reshape(-1, 5)],
        outputs=2,
        **labels,
        **details,
        **forest("class", [0, 1, 2]),
    )
    check(
        ML + "TreeEnsembleClassifier",
        x,
        answers=onnx_runtime(model, feed),
        **labels,
        **details,
        **forest("class", [0, 1, 2]),
    )


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("base", [{}, {"base_values": [0.02]}, {"base_values": [0.02, -0.03]}])
@pytest.mark.parametrize("weights", [(0, 0.14), (-1, 1)])
@pytest.mark.parametrize("voted", [[0], [1], [0, 1]])
def test_each_way_to_vote_on_two_classes(voted, weights, base, transform):
    details = {"classlabels_strings": ["no", "yes"], "post_transform": transform, **base}
    check(
        ML + "TreeEnsembleClassifier",
        normal(30, 5),
        outputs=2,
        **details,
        **forest("class", voted, weights=weights),
    )


@pytest.mark.parametrize("nan_is_true", [0, 1])
def test_sets_of_members_and_shared_branches(nan_is_true):
    members = [9, 1, 4, 2, 7, -5, 26, 27, 58, 59, 70, 8.5, 2**24, np.inf]
    values = (*range(-40, 105), 1.5, 8.5, 1e-30, 2**24, 2**24 + 2, np.inf, -np.inf, np.nan)
    tensors = {
        "nodes_modes": np.uint8([0, 6, 6]),
        "nodes_splits": reals(0, 0, 0),
        "membership_values": reals(*members, np.nan, 3, np.nan),
        "leaf_weights": reals(1, 10, 100),
    }
    model, feed = node_model(
        ML + "TreeEnsemble",
        [np.float32([[value, side] for value in values for side in (-1, 1)])],
        n_targets=1,
        tree_roots=[1],
        nodes_featureids=[1, 0, 0],
        nodes_missing_value_tracks_true=[0, nan_is_true, 0],
        nodes_truenodeids=[0, 0, 0],
        nodes_trueleafs=[1, 0, 0],
        nodes_falsenodeids=[1, 2, 2],
        nodes_falseleafs=[1, 0, 1],
        leaf_targetids=[0, 0, 0],
        **{name: numpy_helper.from_array(array) for name, array in tensors.items()},
    )
    next(each for each in model.opset_import if each.domain).version = 5
    value, side = feed["x0"].T
    is_member = np.isin(value, [*members, 3]) | (np.isnan(value) & bool(nan_is_true))
    for reference in (False, True):
        (found,) = make_session(model, reference=reference).run(None, feed)
        np.testing.assert_array_equal(found[:, 0], np.where(is_member, np.where(side <= 0, 1, 10), 100))


@pytest.mark.parametrize("second_tested", [0, 1])
def test_chains_of_equalities(second_tested):
    """Node 3 is reached from the root too, so the chain before it must end there."""
    branches = [
        ("LEQ", 1, 0.0, 1, 3),
        ("EQ", 0, 4.0, 6, 2),
        ("EQ", second_tested, 1.0, 6, 3),
        ("EQ", 0, 7.0, 6, 4),
    ]
    branches += [("EQ", 0, 2.0, 6, 5), ("EQ", 0, 5.0, 7, 8)]
    modes, features, values, if_true, if_false = zip(*branches, strict=True)
    nodes = {"modes": [f"BRANCH_{mode}" for mode in modes] + ["LEAF"] * 3, "values": [*values, 0.0, 0.0, 0.0]}
    nodes |= {
        "treeids": [0] * 9,
        "nodeids": range(9),
        "missing_value_tracks_true": [0, 0, 0, 0, 1, 0, 0, 0, 0],
    }
    for name, column in {"featureids": features, "truenodeids": if_true, "falsenodeids": if_false}.items():
        nodes[name] = [*column, 0, 0, 0]
    votes = {
        "target_treeids": [0] * 3,
        "target_nodeids": [6, 7, 8],
        "target_ids": [0] * 3,
        "target_weights": [1.0, 2.0, 3.0],
    }
    x = np.float32([[value, side] for value in (*range(9), np.nan) for side in (-1, 1)])
    value, side = x.T
    is_early = (side <= 0) & ((value == 4) | (x[:, second_tested] == 1))
    answer = np.float32(
        np.where(is_early | np.isin(value, [7, 2]) | np.isnan(value), 1, np.where(value == 5, 2, 3))
    )
    attributes = {f"nodes_{name}": column for name, column in nodes.items()}
    check(ML + "TreeEnsembleRegressor", x, answers=[answer[:, None]], n_targets=1, **attributes, **votes)


STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [4.0, 9.0],
}
MACHINE = {
    "classlabels_ints": [0, 1],
    "support_vectors": [1.0] * 4,
    "vectors_per_class": [1, 1],
    "coefficients": [1.0, -1.0],
    "rho": [0.0],
}


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("TreeEnsembleRegressor", STUMP | {"nodes_truenodeids": [0, 0, 0]}, "form a cycle"),
        ("TreeEnsembleRegressor", STUMP | {"nodes_truenodeids": [5, 0, 0]}, "tree 0 has no node 5"),
        ("TreeEnsembleRegressor", STUMP | {"nodes_nodeids": [0, 1, 1]}, "two nodes numbered 1"),
        ("TreeEnsembleRegressor", STUMP | {"nodes_featureids": [2, 0, 0]}, "tests feature 2, of 2"),
        (
            "TreeEnsembleRegressor",
            STUMP | {"nodes_featureids": [-1, 0, 0]},
            "feature of a node must be from 0",
        ),
        ("TreeEnsembleRegressor", STUMP | {"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'BRANCH' is no mode"),
        (
            "TreeEnsembleRegressor",
            STUMP | {"nodes_treeids": [0]},
            "nodes_treeids must have 3 values, but has 1",
        ),
        ("TreeEnsembleRegressor", STUMP | {"target_ids": [0, 1]}, "votes for target 1, of 1"),
        ("TreeEnsembleRegressor", STUMP | {"base_values": [1.0, 2.0]}, "base_values must have 1 values"),
        ("LinearRegressor", {"coefficients": [1.0] * 3}, "expected 3 features, found 2"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "targets": 2}, "multiple of 2 values, but has 3"),
        ("LinearClassifier", {"coefficients": [1.0] * 2}, "expected labels"),
        ("SVMClassifier", MACHINE | {"vectors_per_class": [3, -1]}, "but has -1"),
        ("SVMClassifier", MACHINE | {"rho": [0.0, 0.0]}, "rho must have 1 values"),
        ("SVMClassifier", MACHINE | {"kernel_type": "RBF"}, "kernel_params must have 3 values"),
        ("OneHotEncoder", {"cats_int64s": [5], "zeros": 0}, "6 elements are of no category"),
        ("FeatureVectorizer", {"inputdimensions": [1, 1]}, "inputdimensions must have 1 values"),
        ("ZipMap", LABELS, "each of 3 labels, found 2"),
    ],
)
def test_what_does_not_fit_is_an_error(op, attributes, message):
    with pytest.raises(unbent.Error, match=message):
        run(ML + op, np.zeros((3, 2), np.float32), **attributes)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("columns", [1, 2, 3])
def test_linear_models(columns, transform):
    details = {
        "coefficients": normal(columns * 4, seed=1),
        "intercepts": normal(columns),
        "post_transform": transform,
    }
    check(ML + "LinearRegressor", normal(9, 4), targets=columns, **details)
    labels = [7, 3, 5][: max(columns, 2)]
    check(ML + "LinearClassifier", normal(9, 4), outputs=2, classlabels_ints=labels, multi_class=1, **details)


def machine(kernel, count, scale=1, offset=0, gamma=0.3):
    vectors = normal(count * 4, seed=2) * scale + offset
    return {"kernel_type": kernel, "kernel_params": [gamma, 0.5, 3.0], "support_vectors": vectors}


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("sizes", [[3, 4], [2, 3, 4], [2, 0, 3, 1, 2]])
@pytest.mark.parametrize("has_chances", [False, True])
def test_support_vectors_classify(kernel, sizes, has_chances):
    classes, count = len(sizes), sum(sizes)
    pairs = classes * (classes - 1) // 2
    details = {"coefficients": normal((classes - 1) * count, seed=3), "rho": normal(pairs, seed=4)}
    if has_chances:
        details |= {"prob_a": -abs(normal(pairs, seed=5)), "prob_b": normal(pairs, seed=6)}
    details |= {"vectors_per_class": sizes, "classlabels_strings": list("edcba")[:classes]}
    check(ML + "SVMClassifier", normal(20, 4), outputs=2, **details, **machine(kernel, count))


@pytest.mark.parametrize("transform", ["LOGISTIC", "SOFTMAX"])
def test_transforms_of_machines(transform):
    check(
        ML + "SVMClassifier",
        normal(9, 2),
        outputs=2,
        post_transform=transform,
        kernel_params=[0.0] * 3,
        **MACHINE | {"coefficients": [1.0, -2.0]},
    )
    linear = {"coefficients": normal(12), "rho": [0.5], "kernel_params": [0.0] * 3}
    check(ML + "SVMClassifier", normal(9, 4, seed=1), outputs=2, post_transform=transform, **linear, **LABELS)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vectors_regress(kernel, one_class):
    details = {"n_supports": 6, "coefficients": normal(6), "rho": [0.1], "one_class": one_class}
    check(ML + "SVMRegressor", normal(20, 4), **details, **machine(kernel, 6))


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1e3, 0)])
def test_distances_of_unscaled_features_do_not_cancel(scale, offset):
    details = machine("RBF", 6, scale, offset)
    x = details["support_vectors"].reshape(6, 4) + normal(6, 4)
    check(ML + "SVMRegressor", x, n_supports=6, coefficients=normal(6), rho=[0.0], **details)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("OneHotEncoder", [ints(5, 9, 2, 5).reshape(2, 2)], {"cats_int64s": [2, 5, 7]}),
        ("OneHotEncoder", [reals(5.5, 2)], {"cats_int64s": [2, 5, 7], "zeros": 0}),
        ("OneHotEncoder", [words("b", "", "c")], {"cats_strings": ["", "a", "b"]}),
        ("FeatureVectorizer", [normal(3, 2), normal(3, 4), normal(3, 1)], {"inputdimensions": [2, 3, 2]}),
        ("ArrayFeatureExtractor", [normal(9000, 8)[::-1, 1:], ints(6, 0, 3)], {}),
        ("FeatureVectorizer", [ints(1, 2)], {"inputdimensions": [2]}),
        ("LabelEncoder", [np.arange(-3, 9)], {"keys_int64s": [4, -1, 2], "values_floats": [1.0, 2.0, 3.0]}),
        (
            "LabelEncoder",
            [ints(-(2**63), 0, 2**63 - 1, 1)],
            {"keys_int64s": [2**63 - 1, -(2**63), 1], "values_int64s": [1, 2, 3]},
        ),
        (
            "LabelEncoder",
            [np.arange(9000) * 500],
            {"keys_int64s": range(0, 10**6, 1000), "values_int64s": range(1000)},
        ),
        (
            "LabelEncoder",
            [reals(np.nan, -0.0, 1.5, 2)],
            {"keys_floats": [0.0, np.nan, 1.5], "values_strings": list("abc")},
        ),
        (
            "LabelEncoder",
            [words("é", "", "ab", "a")],
            {"keys_strings": ["a", "", "é"], "values_int64s": [1, 2, 3]},
        ),
    ],
)
def test_features(op, inputs, attributes):
    check(ML + op, *inputs, **attributes)


@pytest.mark.parametrize("x", [words("b", "z", "a"), ints(1, 0, 2, -1)])
def test_the_first_label_encoder_numbers_its_classes(x):
    model, feed = node_model(ML + "LabelEncoder", [x], classes_strings=["a", "b"])
    next(each for each in model.opset_import if each.domain).version = 1
    assert_right(make_session(model).run(None, feed)[0], onnx_runtime(model, feed)[0])


@pytest.mark.parametrize(
    ("labels", "key"), [(LABELS, "string"), ({"classlabels_int64s": [7, -3, 5]}, "int64")]
)
@pytest.mark.parametrize("x", [normal(4, 3), normal(3), normal(0, 3)])
def test_zip_map_gives_dicts(labels, key, x):
    model, feed = node_model(ML + "ZipMap", [x], **labels)
    session = pickle.loads(pickle.dumps(make_session(model)))
    (answer,) = onnx_runtime(model, feed)
    for names in (None, ["y0"]):
        (found,) = session.run(names, feed)
        assert [list(row.items()) for row in found] == [list(row.items()) for row in answer]
    assert session.get_outputs() == [unbent.NodeArg("y0", f"seq(map({key},tensor(float)))", [])]


def test_the_command_gives_the_matrix_of_a_zip_map_and_its_labels(tmp_path):
    onnx.save(node_model(ML + "ZipMap", [normal(2, 3)], **LABELS)[0], tmp_path / "model.onnx")
    (output,) = json.loads(command("inspect", tmp_path / "model.onnx", "--json").stdout)["outputs"]
    assert output == {
        "name": "y0",
        "dtype": "float32",
        "shape": [None, 3],
        "labels": ["pear", "fig", "apple"],
    }


TEXTS = words("The  cat, the hat;x", "", "naïve café-au-lait\nλξ ж", " a ")


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("x", [TEXTS, TEXTS.reshape(2, 2), words("", "")])
@pytest.mark.parametrize(
    "rules",
    [
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 1},
        {"tokenexp": r"a|at|\pL\pL", "mincharnum": 2},
        {"tokenexp": r"\b\w*\b", "mincharnum": 1},
        {"tokenexp": ".", "mincharnum": 1},
        {"separators": [""], "mincharnum": 1},
        {"separators": [" ", "[,;-]"], "mincharnum": 1},
        {"separators": [r"\s+"], "mincharnum": 3},
    ],
)
def test_tokenizer(rules, x, mark):
    check("com.microsoft:Tokenizer", x, mark=mark, pad_value="#", **rules)


@pytest.mark.parametrize(
    ("text", "pattern", "message"), [(b"\xff", "a", "not valid UTF-8"), ("a", "(", "is malformed")]
)
def test_tokenizer_refuses(text, pattern, message):
    with pytest.raises(unbent.Error, match=message):
        run("com.microsoft:Tokenizer", words(text), mark=0, mincharnum=1, pad_value="", tokenexp=pattern)


@pytest.mark.parametrize("x", [TEXTS, ints(0, -1, 2**40), np.int32([3, -7]), reals(1.5, 0)])
@pytest.mark.parametrize("positive", [0, 1])
def test_murmur_hash(x, positive):
    check("com.microsoft:MurmurHash3", x, seed=42, positive=positive)


@pytest.mark.parametrize("lengths", [(1, 1), (1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize("skips", [0, 2])
@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_grams_are_counted(lengths, skips, mode):
    pool = [1, 2, 3, *(1, 2), *(2, 2), *(4, 1), *(1, 2, 3), *(4, 4, 4)]
    details = {"ngram_counts": [0, 3, 9], "ngram_indexes": [7, 0, 1, 2, 3, 5, 4, 6], "weights": normal(8)}
    details |= {
        "min_gram_length": lengths[0],
        "max_gram_length": lengths[1],
        "max_skip_count": skips,
        "mode": mode,
    }
    x = np.random.default_rng(0).integers(0, 5, (3, 90))
    check("TfIdfVectorizer", x, pool_int64s=pool, **details)
    check("TfIdfVectorizer", x[0].astype(str).astype(object), pool_strings=list(map(str, pool)), **details)


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        (
            ML + "TreeEnsembleRegressor",
            normal(9, 5),
            {"n_targets": 2} | forest("target", [0, 1], modes=MODES),
        ),
        (ML + "SVMClassifier", normal(9, 2), MACHINE | {"prob_a": [-1.0], "prob_b": [0.0], "outputs": 2}),
        (ML + "OneHotEncoder", TEXTS, {"cats_strings": [" a ", "b", ""]}),
        (ML + "ZipMap", normal(2, 3), LABELS),
        (
            "com.microsoft:Tokenizer",
            TEXTS,
            {"mark": 1, "mincharnum": 2, "pad_value": "#", "separators": [" ", ","]},
        ),
        ("com.microsoft:MurmurHash3", TEXTS, {"seed": 5}),
        ("RegexFullMatch", TEXTS, {"pattern": " . "}),
        (
            "TfIdfVectorizer",
            ints(4, 9, 5),
            {"pool_int64s": [4, 5], "ngram_counts": [0, 0], "ngram_indexes": [1], "mode": "TF"}
            | {"min_gram_length": 2, "max_gram_length": 2, "max_skip_count": 1},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_engine_file_holds_the_graph(op, x, attributes, capfd):
    model, feed = node_model(op, [x], **attributes)
    session = make_session(engine_of(model.SerializeToString()), log_severity_level=1)
    assert "from the engine file" in capfd.readouterr().err
    np.testing.assert_equal(session.run(None, feed), make_session(model).run(None, feed))
