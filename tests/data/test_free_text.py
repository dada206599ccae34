import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from torchlin import InputError, LinearSVM
from torchlin.data.free_text import is_free_text
from torchlin.data.inference import infer_column
from torchlin.data.opening import Storage
from torchlin.data.roles import Role
from torchlin.data.schema import Schema
from torchlin.data.spool import Needs
from torchlin.data.table import Table

ROWS = 200


def filled(template, rows=ROWS):
    """`{w}` is a new word, `{W}` one with a capital, and `{n}` a number."""
    generator = np.random.default_rng(0)
    words = ["".join(generator.choice(list("bcdklmaeiou"), 6)) for _ in range(rows)]
    return [template.format(w=word, W=word.title(), n=1000 + row) for row, word in enumerate(words)]


TEXTS = {
    "requests": filled("please book my {w}"),
    "prose": filled("Hello, my {w} broke on 5/3, and nobody has called me back. Why is that?"),
    "headlines": filled("{W} Shares Fall As Rates Rise Again"),
    "hindi": filled("यह किताब {n} मुझे बहुत अच्छी लगी है"),
    "chinese": filled("这个产品的质量非常好，我买了{n}个送给朋友"),  # noqa: RUF001
    "thai": filled("สินค้าคุณภาพดีมากจัดส่งรวดเร็วแนะนำเลย {n}"),
    "comments": [*filled("the {w} was far too slow for me", 50), *["none"] * 50, *[None] * 100],
    "every row twice": filled("please book my {w}") * 2,
    "stock phrase": [*filled("my {w} does not work", 60), *["The customer gave no description of it"] * 140],
    "repeated log": [*filled("my {w} does not work"), *["a line of a log\n" * 1000] * 3],
    "html": filled('<div class="m"><p style="color:red;margin:0">My {w} does not work</p><br/></div>'),
}
OTHERS = {
    "categories": filled("some college but no {w} degree", 40) * 5,
    "few": filled("please book my {w}", 10),
    "names": filled("{W}, Mr. Owen Harris"),
    "particles": filled("Ludwig van {W} Junior"),
    "addresses": filled("{n} North {W} Street, New York, NY 10001"),
    "two particles": filled("{W} van der Berg"),
    "streets": filled("12 rue de la {W} {n} Paris"),
    "envelopes": filled("Mary {W}\n{n} Elm Street\nSpringfield IL 62704"),
    "ids": filled("order-{n}-{w}-2024"),
    "tags": filled("machine learning, big data, {w}, open source, web"),
    "piped": filled("science fiction|{w} drama|film noir"),
    "urls": filled("https://example.com/a/{w}?q=the+end"),
    "json": filled('{{"kind": "new user", "name": "{w}", "plan": "very basic"}}'),
    "times": filled("Tue Mar 05 14:30:00 UTC {n}"),
    "spoken dates": filled("Monday 5 March {n} at 10 am"),
    "numbers": filled("{n} 12 0.5 17 33 1e5 8 19"),
}


@pytest.mark.parametrize("name", TEXTS | OTHERS)
def test_only_phrases_that_do_not_repeat_are_free_text(name):
    assert is_free_text(pa.array((TEXTS | OTHERS)[name])) == (name in TEXTS)


def test_frames_and_files_agree_and_a_category_type_stays(tmp_path):
    frame = pd.DataFrame({"text": TEXTS["prose"], "level": OTHERS["categories"]})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    sources = [
        Storage(limit).open(path, Schema(), lambda _: Needs([*frame], (), ()), print) for limit in (None, 1)
    ]
    for table in map(Table, [frame, frame.astype(object), *sources]):
        assert [infer_column(table, name).role for name in frame] == [Role.TEXT, Role.CATEGORICAL]
    assert not pa.types.is_dictionary(sources[1]["text"].type)  # Codes would keep every cell in memory.
    assert infer_column(Table(frame.astype("category")), "text").role == Role.CATEGORICAL


def test_a_table_of_only_short_texts_is_told_how_to_declare_them():
    with pytest.raises(InputError, match=r"no feature columns left.*columns\.Text"):
        LinearSVM().fit({"subject": filled("{w} broke")}, np.arange(ROWS) % 2)
