"""Each example, run as docs/examples.md says."""

import os
import re
import shutil
import sys

import pytest
from support import ROOT, execute

EXAMPLES = ROOT / "examples"


def example(name, *arguments, **options):
    return execute(sys.executable, "-B", EXAMPLES / name, *arguments, **options)


def test_read_words():
    words = re.findall(r"png +(\w+)", example("read_words.py").stdout)
    assert words == ["unbent", "reads", "every", "picture", "quickly", "exported"]


def test_tag_words():
    lines = example(
        "tag_words.py", "Noor Achterberg flew to Port Lincoln on 12 March", "it rained in Oslo"
    ).stdout
    assert lines.splitlines() == [
        "[person Noor Achterberg] flew to [place Port Lincoln] on [date 12 March]",
        "it rained in [place Oslo]",
    ]


def test_detect_voice_from_a_file_and_a_pipe():
    with (EXAMPLES / "sample.wav").open("rb") as sound:
        outputs = [example("detect_voice.py").stdout, example("detect_voice.py", "-", stdin=sound).stdout]
    for output in outputs:
        events = re.findall(r"([\d.]+) s  speech (\w+)", output)
        assert [kind for _, kind in events] == ["starts", "stops"]
        assert 1.15 < float(events[0][0]) < 1.4
        assert 1.7 < float(events[1][0]) < 2.5


@pytest.mark.full
def test_classify_and_score(tmp_path):
    from matplotlib.cbook import get_sample_data

    military_uniform = tmp_path / "photographs/n03763968"
    military_uniform.mkdir(parents=True)
    photograph = shutil.copy(get_sample_data("grace_hopper.jpg", asfileobj=False), military_uniform)
    model, folder = tmp_path / "model.onnx", military_uniform.parent
    exporter = (os.environ["UNBENT_TORCH_PYTHON"], "-B", EXAMPLES / "training/export_classifier.py", model)
    execute(
        *exporter,
        "--name",
        "resnet18.a1_in1k",
        "--folder",
        folder,
        env={"PYTHONPATH": str(EXAMPLES)},
        timeout=900,
    )
    assert "military uniform" in example("classify_image.py", model, photograph).stdout
    scores = example("score_images.py", model, folder).stdout
    assert scores.count("top-5 100.00%") == 3
    fp32, fp16 = map(float, re.findall(r"worst (\S+)", scores))
    assert fp32 < 1e-3
    assert fp16 < 5e-2
