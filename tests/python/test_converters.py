"""What the converters of scikit-learn and LightGBM write by default."""

import numpy as np
import pytest
from single_node import onnx_runtime
from support import assert_right, make_session

pytestmark = pytest.mark.full

RANDOM = np.random.default_rng(0)
TRAINING, UNSEEN = RANDOM.standard_normal((2, 200, 6)).astype(np.float32)
NUMBERS = TRAINING[:, 0] + TRAINING[:, 1] * TRAINING[:, 2]
TWO = np.where(NUMBERS > 0, 7, 3)
THREE = np.array(["low", "middle", "high"])[np.digitize(NUMBERS, [-0.5, 0.5])]


def assert_same(model, x):
    feed = {model.graph.input[0].name: x}
    for found, answer in zip(make_session(model).run(None, feed), onnx_runtime(model, feed), strict=True):
        if isinstance(answer, list):
            assert list(found[0]) == list(answer[0])
            found, answer = (np.float32([list(row.values()) for row in maps]) for maps in (found, answer))
        assert_right(found, answer)


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
def test_scikit_learn_classifiers(labels):
    from skl2onnx import to_onnx
    from sklearn import ensemble, linear_model, pipeline, preprocessing, svm

    for estimator in (
        ensemble.RandomForestClassifier(10, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
        svm.SVC(),
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    ):
        assert_same(to_onnx(estimator.fit(TRAINING, labels), TRAINING[:1]), UNSEEN)


def test_scikit_learn_regressors():
    from skl2onnx import to_onnx
    from sklearn import ensemble, linear_model, svm

    for estimator in (ensemble.ExtraTreesRegressor(10, random_state=0), linear_model.Ridge(), svm.SVR()):
        assert_same(to_onnx(estimator.fit(TRAINING, NUMBERS), TRAINING[:1]), UNSEEN)


def test_a_pipeline_on_dicts():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
    from sklearn import feature_extraction, linear_model, pipeline

    rows = [{f"f{i}": float(x) for i, x in enumerate(row) if x > -0.5} for row in TRAINING]
    steps = pipeline.make_pipeline(feature_extraction.DictVectorizer(), linear_model.LogisticRegression())
    declared = [("x", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model = to_onnx(steps.fit(rows, THREE), initial_types=declared)
    for row in rows[:5]:
        assert_same(model, row)


def test_a_pipeline_on_text():
    from skl2onnx import to_onnx
    from sklearn import linear_model, pipeline
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = [f"Word{number}" for number in range(40)]
    texts = np.array(
        [", ".join(np.random.default_rng(i).choice(words, 1 + i % 9)) for i in range(200)], object
    )
    steps = pipeline.make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression())
    # ONNX Runtime needs a locale that is installed.
    options = {TfidfVectorizer: {"locale": "C.UTF-8"}}
    assert_same(to_onnx(steps.fit(texts, THREE), texts[:1], options=options), texts[:50])


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
def test_lightgbm_with_missing_values(labels):
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    training, unseen = (np.where(x > 1.2, np.nan, x) for x in (TRAINING, UNSEEN))
    booster = LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(training, labels)
    assert_same(convert_lightgbm(booster, initial_types=[("x", FloatTensorType([None, 6]))]), unseen)
