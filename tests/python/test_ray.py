"""The predictor on a real local Ray."""

import os

import numpy as np
import pytest
from support import FIXTURES, assert_right, make_session

pytestmark = pytest.mark.full

MODEL = FIXTURES / "minilm/model.onnx"
IDS = np.random.default_rng(0).integers(128, size=(48, 9))


@pytest.fixture(scope="module")
def ray():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    ray.init(
        "local", num_cpus=4, include_dashboard=False, object_store_memory=2**28, _node_ip_address="127.0.0.1"
    )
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


def test_a_model_can_come_through_the_object_store(ray):
    from unbent.ray import Predictor

    path = FIXTURES / "resnet50/model.onnx"
    images = np.random.default_rng(0).standard_normal((4, 3, 56, 56), np.float32)
    results = ray.data.from_items([{"images": image} for image in images], override_num_blocks=1).map_batches(
        Predictor,
        fn_constructor_args=[ray.put(path.read_bytes())],
        batch_size=4,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    assert_right(results.take_batch(4)["logits"], make_session(path).run(None, {"images": images})[0])
