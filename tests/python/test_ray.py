"""The predictor on a real local Ray."""

import os

import numpy as np
import pytest
from support import FIXTURES, ROOT, assert_right, make_session, python_of

pytestmark = pytest.mark.full

MODEL = FIXTURES / "minilm/model.onnx"
IDS = np.random.default_rng(0).integers(128, size=(48, 9))


@pytest.fixture(scope="module")
def ray():
    # Keeps Ray on loopback.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=2**28)
    yield ray
    ray.shutdown()


@pytest.mark.parametrize("cpus", [1, 3])
def test_answers_are_those_of_one_process_though_a_worker_dies(ray, tmp_path, cpus):
    from unbent.ray import Predictor

    class Watched(Predictor):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            (tmp_path / f"loaded {os.getpid()} {os.urandom(4).hex()}").write_text(
                str(self.session.inspect().threads)
            )

        def __call__(self, batch):
            if 20 in batch["row"] and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return super().__call__(batch)

    rows = [{"row": row, "tokens": ids.tolist(), "mask": np.ones_like(ids)} for row, ids in enumerate(IDS)]
    results = ray.data.from_items(rows, override_num_blocks=6).map_batches(
        Watched,
        fn_constructor_args=[str(MODEL)],
        fn_constructor_kwargs={"columns": {"ids": "tokens"}, "keep": ["row"]},
        batch_size=8,
        num_cpus=cpus,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    found = np.stack(
        [result["hidden"] for result in sorted(results.take_all(), key=lambda result: result["row"])]
    )
    assert_right(found, make_session(MODEL).run(None, {"ids": IDS, "mask": np.ones_like(IDS)})[0])
    # Once at the start, and once after the death.
    assert [file.read_text() for file in tmp_path.glob("loaded *")] == [str(cpus)] * 2


def test_the_manuals_example(ray, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(python_of("serving.md"), names)
    answer = make_session(FIXTURES / "resnet50/model.onnx").run(
        None, {"images": np.zeros((4, 3, 56, 56), np.float32)}
    )[0]
    assert_right(names["scored"].take_batch(4)["logits"], answer)
