import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs_and_trains_a_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(EXAMPLES[name], names)
    trained = names.get("model") or names["module"]
    assert any(weight.any() for weight in getattr(trained, "module_", trained).parameters())
