import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import murmurhash3_32

from torchlin import InputError
from torchlin.columns import Categorical, Encoder, Hashed, Identity, MultiValued

LISTS = [["a", "b"], [], ["c"], None, ["b", "c", "a"]]


@pytest.mark.parametrize(
    ("rows", "separator"),
    [
        (pd.DataFrame({"t": LISTS}), None),
        (pd.DataFrame({"t": [{"a", "b"}, (), np.array(["c"]), np.nan, ["b", None, "c", "", "a"]]}), None),
        (pl.DataFrame({"t": LISTS}), None),
        (pa.table({"t": pa.chunked_array([LISTS[:2], LISTS[2:]])}), None),
        (pa.table({"t": [["z"], *LISTS]}).slice(1), "|"),
        (pd.DataFrame({"t": ["a| b", " ", "c|", None, "b||c|a"]}), "|"),
        (pd.DataFrame({"t": pd.Categorical(["a  b", "", "c", None, "b c a"])}), " "),
    ],
)
def test_lists_in_any_form_are_their_multi_hot_expansion(expand, rows, separator):
    found = expand(MultiValued("t", separator=separator), rows)
    expected = MultiLabelBinarizer().fit_transform([own or [] for own in LISTS])
    np.testing.assert_array_equal(found[["t=a", "t=b", "t=c"]], expected)
    assert found.to_numpy().sum() == expected.sum()


@pytest.mark.parametrize(("combiner", "divisor"), [("sum", 1), ("mean", 6), ("sqrtn", 14**0.5)])
@pytest.mark.parametrize("as_text", [False, True])
def test_combiners_drop_unknown_entries_first(active, combiner, divisor, as_text):
    rows = pd.DataFrame({"t": [["a", "new", "b", "a"], ["new"], []], "w": [[1, 50, 2, 3], [1], []]})
    rows = rows.map(lambda cell: "|".join(map(str, cell))) if as_text else rows
    column = MultiValued(Categorical("t", ["a", "b"]), separator="|", weights="w", combiner=combiner)
    assert active(column, rows) == [pytest.approx({"t=a": 4 / divisor, "t=b": 2 / divisor}), {}, {}]
    assert Encoder([column]).fit(rows).unseen_shares(rows) == {"t": 2 / 3}


def test_entries_can_be_hashed_numbered_or_pooled(active):
    rows = pd.DataFrame({"t": [[3, 1], [3]]})
    assert active(MultiValued(Identity("t", 4)), rows) == [{"t=1": 1, "t=3": 1}, {"t=3": 1}]
    assert active(MultiValued(Hashed("t", 99)), rows)[1] == {
        f"t#{murmurhash3_32('3', positive=True) % 99}": 1
    }
    pooled = MultiValued(Categorical("t", min_count=2))
    assert active(pooled, rows)[0] == {"t=3": 1, "t is other": 1}
    assert active(pooled, rows, weights=[2, 1])[0] == {"t=3": 1, "t=1": 1}


@pytest.mark.parametrize("cells", [[None], [[]], [np.nan], [""]])
def test_a_table_with_no_entries_at_all(active, cells):
    column, empty, full = (
        MultiValued("t", separator=","),
        pd.DataFrame({"t": cells}),
        pd.DataFrame({"t": ["a"]}),
    )
    assert active(column, full, empty) == active(column, empty, full) == [{}]


def test_a_single_number_is_a_list_of_one(active):
    assert active(MultiValued("t", separator="|"), {"t": ["7|8"]}, {"t": [7.0, np.nan]}) == [{"t=7": 1}, {}]


@pytest.mark.parametrize(
    ("column", "rows", "message"),
    [
        (MultiValued("t"), {"t": ["a|b"]}, "needs its separator"),
        (
            MultiValued("t", weights="w"),
            {"t": [[1], [1, 2]], "w": [[1], [1]]},
            "'w', row 1 .* 1 weights for the 2",
        ),
        (
            MultiValued("t", weights="w"),
            {"t": [[1, 2], [1]], "w": [[1, 1], [np.inf]]},
            "'w', row 1 .* needs a weight",
        ),
        (MultiValued(Identity("t", 3)), {"t": [[0, 1], [2, 3]]}, "'t', row 1 .* 3 is not a level"),
        (MultiValued("t", weights="w"), {"t": [[1]]}, "lacks 1 column.*'w'"),
    ],
)
def test_faults_are_placed(expand, column, rows, message):
    with pytest.raises(InputError, match=message):
        expand(column, rows)
