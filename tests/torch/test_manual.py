import re
import runpy
from pathlib import Path


def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text()
    (tmp_path / "manual.py").write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)))
    monkeypatch.chdir(tmp_path)
    runpy.run_path("manual.py")
    assert capsys.readouterr().out == "torch.Size([5, 4]) export\ntorch.Size([3, 4])\n"
