"""`unbent inspect --html`."""

import json
import re
import shutil

import onnx
import pytest
from support import FIXTURES, command, execute, parse_model

HOSTILE = '</script><img src=x onerror="document.title=1"><!--'


def page_of(model, folder, *arguments):
    page = folder / "page.html"
    command("inspect", model, "--html", page, *arguments)
    return page


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text()).group(1))


def hostile_page(folder):
    model = parse_model("g (float[2] x) => (float[2] y) { y = Sin(x) }")
    model.graph.name = model.graph.node[0].name = HOSTILE
    onnx.save(model, folder / "model.onnx")
    return page_of(folder / "model.onnx", folder, "--shapes", "x:2")


def test_the_page_holds_nested_loops_and_their_times(tmp_path):
    case = FIXTURES / "parseq_loop"
    page = page_of(case / "model.onnx", tmp_path, "--inputs", case / "io.npz")
    data = data_of(page)
    loop = next(node for node in data["stages"][0] if node["op"] == "Loop")
    attention = next(node for node in loop["regions"][0] if node["op"] == "Attention")
    assert len(attention["sources"]) > 1
    assert any(kernel["sources"] == attention["sources"] and kernel["ms"] > 0 for kernel in data["kernels"])
    assert not re.search(r"\b(src|href)=", page.read_text())
    assert data_of(page_of(case / "model.onnx", tmp_path))["kernels"] == []


def test_names_cannot_leave_the_data(tmp_path):
    page = hostile_page(tmp_path)
    assert data_of(page)["name"] == HOSTILE
    assert "<img" not in page.read_text()


def test_a_page_that_cannot_be_written_is_an_error(tmp_path):
    result = command(
        "inspect", FIXTURES / "doubling/model.onnx", "--html", tmp_path / "no/page.html", status=2
    )
    assert "cannot write the page" in result.stderr


@pytest.mark.full
@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium")
def test_a_browser_shows_names_as_text(tmp_path):
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/profile",
    ]
    shown = execute("chromium", *flags, "--dump-dom", hostile_page(tmp_path).as_uri()).stdout
    assert '<span class="from">&lt;/script&gt;&lt;img' in shown
    assert "<img" not in shown
