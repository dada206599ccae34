import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import torchlin
from torchlin.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    if page != TUTORIAL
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


def commands_in(page):
    """Without those that need public data, a GPU or other machines, which have tests of their own."""
    lines = (
        "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "").splitlines()
    )
    return [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.startswith("torchlin ") and not re.search("census|DATA|cuda|--devices", line)
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)], ids=lambda page: page.name)
def test_the_commands_run(page, table, tmp_path, monkeypatch, capsys, no_figures):
    monkeypatch.chdir(tmp_path)
    frame, y = table(400)
    frame = frame.assign(
        customerID=np.arange(400), id=np.arange(400), Contract=frame.shop, Churn=y, churned=y, click=y
    )
    Path("clicks").mkdir()
    for name in ("churn.csv", "new.csv", "june.csv", "july.csv", "clicks/1.csv.gz"):
        frame.to_csv(name, index=False)
    model = torchlin.LogisticRegression(columns=["a", "shop"]).fit("churn.csv", "Churn")
    for name in ("model", "may"):
        model.save(f"{name}.safetensors")
    for command in commands_in(page):
        assert main(command) == 0, (command, capsys.readouterr().err)


def printed_as_shown(shown, printed):
    """`...` stands for any text. A decimal may be off by two in its last place, as between CPUs."""
    parts = re.split(r"(\.\.\.|\d+\.\d+)", " ".join(shown.split()))
    decimals = [part for part in parts[1::2] if part != "..."]
    pattern = "".join(
        ".*" if part == "..." else r"(\d+\.\d+)" if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    found = re.fullmatch(pattern, " ".join(printed.split()))
    return found and all(
        abs(float(wanted) - float(got)) < 2.5 * 10 ** -len(wanted.partition(".")[2])
        for wanted, got in zip(decimals, found.groups(), strict=True)
    )


def test_the_tutorial_prints_what_it_shows(data_dir, tmp_path, monkeypatch, capsys):
    source = data_dir / "telco_churn" / "WA_Fn-UseC_-Telco-Customer-Churn.csv"
    if not source.exists():
        pytest.skip("TORCHLIN_DATA lacks the Telco churn table")
    shutil.copy(source, tmp_path)
    monkeypatch.chdir(tmp_path)
    page, names = TUTORIAL.read_text(), {}
    for language, block in re.findall(r"```(python|console)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
            steps = [(None, re.findall(r"^print.*  # (.*)", block, re.MULTILINE))]
        else:
            texts = [text.splitlines() for text in block.split("$ torchlin ")[1:]]
            steps = [(command, shown) for command, *shown in texts]
        for command, shown in steps:
            assert not command or main(shlex.split(command)) == 0, capsys.readouterr().err
            printed = capsys.readouterr().out
            remaining = iter(printed.splitlines())
            for line in shown:
                if line.strip(" ."):
                    assert any(printed_as_shown(line, other) for other in remaining), f"{line}\n{printed}"
    for picture in re.findall(r"images/churn-(\S+\.png)", page):
        assert Path(picture).exists()


def test_links_lead_somewhere_and_the_reference_is_whole():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ], (page.name, anchor)
    reference = (ROOT / "docs" / "reference.md").read_text()
    for module in (torchlin, torchlin.columns, torchlin.nn, torchlin.reporting, torchlin.export):
        assert [name for name in module.__all__ if f"{name}`" not in reference] == []
