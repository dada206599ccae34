import pytest

from torchlin import InputError
from torchlin.cli.column_specs import from_spec
from torchlin.cli.config import read_yaml
from torchlin.columns import Bucketized, Categorical, Crossed, Date, Hashed, Identity, MultiValued, Numeric


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("{kind: numeric, name: no, log: yes}", Numeric("no", log=True)),
        ("{kind: Bucketized, name: 7, boundaries: [1, 2.5, 1e3]}", Bucketized("7", [1, 2.5, 1000])),
        ("{kind: bucketized, name: x, bins: auto}", Bucketized("x", bins="auto")),
        (
            "{kind: categorical, name: x, vocabulary: [no, 010], oov-buckets: 2}",
            Categorical("x", ["no", "010"], oov_buckets=2),
        ),
        ("{kind: identity, name: x, buckets: 9, default: null}", Identity("x", 9)),
        (
            "{kind: date, name: x, parts: [day], day_first: true, format: '%d'}",
            Date("x", ["day"], day_first=True, format="%d"),
        ),
        (
            "{kind: multi-valued, column: {kind: hashed, name: x, buckets: 5}, separator: '|'}",
            MultiValued(Hashed("x", 5), separator="|"),
        ),
        (
            "{kind: crossed, parts: [a, {kind: bucketized, name: x, bins: 4}], buckets: 8}",
            Crossed(["a", Bucketized("x", bins=4)], 8),
        ),
    ],
)
def test_yaml_declares_what_python_does(text, column):
    assert repr(from_spec(read_yaml(text, "test"))) == repr(column)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age", "is declared as in"),
        ("{kind: wavelet, name: x}", "no kind of column 'wavelet'.* multi_valued"),
        ("{kind: hashed, name: x}", "needs buckets"),
        ("{kind: numeric, name: x, lgo: true}", "takes name, log"),
        ("{kind: numeric, name: x, log: maybe}", "True or False"),
        ("{kind: hashed, name: x, buckets: 1e12}", "whole number"),
        ("{kind: date, name: x, parts: [[a]]}", "wrong form"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=message):
        from_spec(read_yaml(text, "test"))
