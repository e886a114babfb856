import gc
import tempfile

import pytest
import torch
from comparing import assert_alike
from torch import nn

import unbent
from unbent._torch import files


def assert_saves(session, module, x, folder):
    for name in ("model.onnx", "model.unbent"):
        session.save(folder / name)
        assert_alike(unbent.TorchSession(folder / name)(x), module(x).detach())


@pytest.mark.parametrize("way", ["export", "script", "trace"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_session_is_saved_in_either_format(way, is_large, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if is_large:
        monkeypatch.setattr(files, "LARGEST_IN_BYTES", 1000)
    module, x = nn.Sequential(nn.Linear(64, 80), nn.ReLU()), torch.randn(3, 64)
    session = unbent.from_torch(module, x, way=way)
    assert_saves(session, module, x, tmp_path)
    assert {path.name for path in tmp_path.glob("*.*")} == {
        "model.onnx",
        "model.unbent",
        *["model.onnx.data"] * is_large,
    }
    del session
    gc.collect()
    assert not list(scratch.glob("unbent-*"))
    assert_alike(unbent.TorchSession(tmp_path / "model.onnx")(x), module(x).detach())


def test_a_bad_name_writes_nothing(tmp_path):
    session = unbent.from_torch(nn.ReLU(), torch.randn(3), way="trace")
    with pytest.raises(unbent.Error, match="ends in .onnx or .unbent, found 'model.pt'"):
        session.save(tmp_path / "model.pt")
    with pytest.raises(unbent.Error, match="cannot write"):
        session.save(tmp_path / "absent/model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_over_2_gb(tmp_path):
    table = torch.zeros(2**19 + 2**12, 1024)
    table[-2:].normal_()
    module, ids = nn.Embedding.from_pretrained(table), torch.tensor([len(table) - 1, 0])
    session = unbent.from_torch(module, ids)
    session.save(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size > 2**31
    assert_alike(unbent.TorchSession(tmp_path / "model.onnx")(ids), module(ids))
    (tmp_path / "model.onnx.data").unlink()
