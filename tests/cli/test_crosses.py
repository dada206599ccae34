from pathlib import Path

from tests.fitting.test_crosses import crossed, rows
from torchlin import load


def test_auto_finds_a_cross_and_the_report_draws_it(train):
    X, y = rows(800, strength=3)
    result = train("--auto --out model --report page.html", frame=X.assign(label=y))
    assert result.status == 0, result.err
    assert crossed(load("model")) == {"a x b"}
    assert '<img alt="Interactions"' in Path("page.html").read_text()


def test_a_number_of_crosses(train):
    assert train("--crosses 2 --out model").status == 0
    assert load("model").crosses == 2
    assert "crosses must be" in train("--crosses many").refusal
