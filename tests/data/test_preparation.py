import datetime
import json

import pytest

from torchlin import InputError
from torchlin.data.examples import Recipe
from torchlin.data.preparation import Choices, prepare

ROWS = """x,who,when,w,y
10,7,2024-03-01,1,bad
20,8,2024-01-01T05:00:00+02:00,2,good
30,9,,,
40,7.0,2024-01-02 10:00,0,good
50,8,2023-12-31,3,bad
"""


@pytest.fixture
def prepared(read, notes):
    def run(content=ROWS, fraction=0, **choices):
        return prepare(read(content), Recipe(), Choices("y", **choices), fraction, 0, notes.append)

    return run


def test_special_columns_are_not_features_and_unlabelled_rows_are_counted(prepared, notes):
    result = prepared(weight="w", group="who", time="when")
    assert result.train.features.to_pydict() == {"x": [10, 20, 40, 50]}
    assert result.train.targets.tolist() == [0, 1, 1, 0]
    assert result.train.weights.tolist() == [1, 2, 0, 3]
    assert result.validation is None
    assert "left out 1 of 5 rows" in notes[0]


def test_dates_order_the_split(prepared):
    assert prepared(fraction=0.25, time="when").validation.features["x"].to_pylist() == [10]
    days = [datetime.date(2024, 1, day) for day in (2, 30, 1, 10)]
    typed = {"x": [10, 20, 40, 50], "when": days, "y": [0, 1, 1, 0]}
    assert prepared(typed, 0.25, time="when").validation.features["x"].to_pylist() == [20]


def test_spellings_of_a_group_are_one_group(prepared):
    assert prepared(fraction=0.5, group="who").validation.features["x"].to_pylist() in ([10, 40], [20, 50])


def test_the_positive_class(prepared):
    assert prepared().recipe.positive == "good"
    assert prepared(positive="bad").recipe.positive == "bad"


def test_too_few_rows_to_hold_any_out(prepared, notes):
    assert prepared(fraction=0.2).validation is None
    assert "no validation" in notes[-1]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"drop": ["Whom"]}, "no column 'Whom', which --drop needs. Did you mean 'who'"),
        ({"features": ["x", "y"]}, "'y' is the --target column"),
        ({"content": "x,y\n"}, "has no rows"),
        ({"weight": "y"}, "both --target and --weight"),
        ({"numeric": ["x"], "categorical": ["x"]}, "both --numeric and --categorical"),
        ({"drop": ["x", "Who", "w", "WHEN"]}, "no feature columns left"),
        ({"positive": "ugly"}, "not one of the classes, 'bad', 'good'"),
        ({"content": ROWS.replace(",3,", ",-3,"), "weight": "w"}, "line 6, column 'w': a weight must"),
        ({"content": ROWS.replace(",3,", ",,"), "weight": "w"}, "line 6, column 'w': a weight must"),
        ({"content": ROWS.replace("2023-12-31", "01/02/2023"), "time": "when", "fraction": 0.2}, "line 6"),
        ({"content": ROWS.replace("2023-12-31", ""), "time": "when", "fraction": 0.2}, "line 6"),
        ({"content": ROWS.replace("1,bad", "1,new"), "time": "when", "fraction": 0.2}, "class 'new' falls"),
    ],
)
def test_choices_that_cannot_work(prepared, choices, message):
    with pytest.raises(InputError, match=message):
        prepared(**choices)


@pytest.mark.parametrize("content", ["7;v\n", "7,v,\n", "b;7;v\n", "b;7;v;\n"])
@pytest.mark.parametrize("end", ["", ";"])
def test_a_saved_recipe_reads_a_file_with_no_header_and_perhaps_no_target(
    read, tmp_path, notes, content, end
):
    source = read(f"a;5;u{end}\nb;9;u{end}\n", header=False)
    result = prepare(source, Recipe(), Choices("0"), 0, 0, notes.append)
    saved = Recipe.from_metadata(json.loads(json.dumps(result.recipe.to_metadata())))
    (tmp_path / "new.csv").write_text(content)
    scored = saved.read(tmp_path / "new.csv", notes.append, result.inputs)
    assert scored.table.select(["1", "2"]).to_pydict() == {"1": ["7"], "2": ["v"]}
    assert ("taken to lack the target" in notes[-1]) == content.startswith("7")
