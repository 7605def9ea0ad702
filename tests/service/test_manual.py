import re
from pathlib import Path

import pytest

from .models import model_file

PAGES = [Path(__file__).parents[2] / "docs" / page for page in ("api.md", "other-libraries.md")]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1)
}
PRINTED = {
    "api.md-1": "breakout@1 (5000, 4)",
    "api.md-2": "['breakout']",
    "other-libraries.md-1": "breakout@1",
    "other-libraries.md-2": "breakout@1",
    "other-libraries.md-3": "1 [[",
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_manuals_python_examples_run(example, server, tmp_path, monkeypatch, capsys):
    if "tritonclient" in EXAMPLES[example]:
        pytest.importorskip("tritonclient.http")
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "breakout.onnx").write_bytes(model_file(1))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUXREWARD_URL", server.url)
    exec(EXAMPLES[example].replace("127.0.0.1:8000", server.url.removeprefix("http://")), {})
    assert PRINTED[example] in capsys.readouterr().out
