import math
import pickle
import re
import tracemalloc
import unicodedata
from collections import Counter
from functools import partial
from threading import Barrier
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer

import torchlin
from torchlin import reporting
from torchlin.columns import Crossed, Encoder, Text
from torchlin.columns import text as text_module
from torchlin.data.table import Table
from torchlin.encoding import blocks, documents
from torchlin.encoding.sample import Sample
from torchlin.errors import InputError
from torchlin.reporting.effects import main_effects
from torchlin.runtime import interpreted
from torchlin.runtime.threads import in_threads
from torchlin.strings.buffers import TEXT
from torchlin.strings.ngrams import terms_of

TOKENS = {
    "Don't  PANIC, it's 3.14_x!": "don t panic it s 3 14_x",
    "Café CAFE\u0301 café": "café café café",
    "Straße ΟΔΟΣ οδος ﬁn ＡＢ１ Ⱥ": "strasse οδοσ οδοσ fin ab1 ⱥ",  # noqa: RUF001
    "हिन्दी में किताबें।": "हिन्दी में किताबें",
    "東京タワーへ、iPhone15": "東 京 タ ワ ー へ iphone15",
    "ｶﾞ か\u3099 𠮷": "ガ が 𠮷",
    "สวัสดี ๑๒": "ส วั ส ดี ๑๒",
    "\u1112\u1161\u11ab글 좋아요": "한글 좋아요",
    "مَرحبا بك": "مَرحبا بك",
    "top👍🏽👍 ❤\ufe0f $5": "top 👍 👍 ❤ $ 5",
    "co\u00adop a\u200bb \u0301x\x00y\nz": "coop a b x y z",
    "?!": "",
    " ": "",
    "": "",
}


@pytest.fixture(params=[math.inf, -1], ids=["interpreted", "compiled"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(interpreted, "INTERPRETED_STEPS", request.param)


def ngrams(tokens, words=(1, 2), characters=None):
    found = []
    for n in range(words[0], words[1] + 1) if words else ():
        found += [" ".join(tokens[at : at + n]) for at in range(len(tokens) - n + 1)]
    for n in range(characters[0], characters[1] + 1) if characters else ():
        for padded in (f"<{token}>" for token in tokens):
            parts = [re.sub(r"\*<|>\*", "", f"*{padded[at : at + n]}*") for at in range(len(padded) - n + 1)]
            found += [part for part in parts if part != "*" and ("*" in part or not words or words[0] > 1)]
    return found


def mixed(rows, seed):
    """Texts that string together the awkward ones, and their tokens."""
    generator = np.random.default_rng(seed)
    drawn = [generator.choice(np.array([*TOKENS], object), size) for size in generator.integers(0, 4, rows)]
    texts = [" ".join(parts) if len(parts) else None for parts in drawn]
    return {"t": texts}, [" ".join(map(TOKENS.get, parts)).split() for parts in drawn]


def reviews(rows, seed=0):
    generator = np.random.default_rng(seed)
    words = np.array(
        ["the", "a", "great", "awful", *(f"{chr(97 + n % 26)}{'o' * (n // 26)}t" for n in range(200))]
    )
    drawn = words[generator.zipf(1.3, (rows, 7)) % len(words)]
    frame = pd.DataFrame({"review": list(map(" ".join, drawn)), "stars": generator.normal(size=rows)})
    scores = 4 * (drawn == "great").any(1) - 4 * (drawn == "awful").any(1) + frame.stars
    return frame.assign(label=(generator.logistic(size=rows) < scores - 1).astype(int))


def vocabulary(column):
    """Each term's document frequency."""
    return dict(zip(column.level_names().to_pylist(), column.row_totals, strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ngrams": (2, 3), "chars": (1, 4), "sublinear_tf": False},
        {"ngrams": (1, 1), "chars": (3, 5), "idf": False, "min_count": 9},
        {"ngrams": None, "chars": (2, 3)},
    ],
    ids=str,
)
def test_it_equals_an_independent_tfidf(options, expand, either_way, monkeypatch):
    monkeypatch.setattr(documents, "_PIECE_BYTES", 500)
    monkeypatch.setattr(documents, "thread_count", lambda _: 3)
    (train, train_tokens), (new, new_tokens), column = mixed(60, 0), mixed(20, 1), Text("t", **options)
    reference = TfidfVectorizer(
        analyzer=lambda tokens: ngrams(tokens, column.ngrams, column.chars),
        min_df=column.min_count,
        use_idf=column.idf,
        sublinear_tf=column.sublinear_tf,
    ).fit(train_tokens)
    names = [f"t={term}" for term in reference.get_feature_names_out()]
    for texts, tokens in [(table := Table(train), train_tokens), (new, new_tokens)]:
        found = expand(column, table, texts)
        assert sorted(found) == sorted(names)
        np.testing.assert_allclose(found[names], reference.transform(tokens).toarray(), atol=1e-6)


def test_folding_by_character_equals_folding_the_whole_text(either_way):
    generator = np.random.default_rng(0)
    blocks = [
        (0x20, 0x530),
        (0x900, 0xA00),
        (0x1100, 0x1200),
        (0x1E00, 0x2200),
        (0x3040, 0x3400),
        (0xFF00, 0xFFF0),
    ]
    texts = ["".join(map(chr, generator.integers(*block, 3))) for block in blocks for _ in range(300)]
    folded = [unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()) for text in texts]
    raw, expected = (terms_of(pa.array(cells, TEXT), (1, 1), None) for cells in (texts, folded))
    assert raw.letters.tobytes() == expected.letters.tobytes()


def test_saved_models_keep_their_keys(either_way):
    assert terms_of(pa.array(["né 東"], TEXT), (1, 2), (3, 3)).keys.tolist() == [
        1586246322027919157,
        702889984990109581,
        579989792951045545,
        2973598489088795703,
        2261297198966187775,
    ]


def test_hashing_adds_up_the_terms_of_a_bucket(expand):
    texts, tokens = mixed(40, 2)
    counts = np.zeros((40, 64))
    for row, own in enumerate(tokens):
        for term, count in Counter(ngrams(own)).items():
            alone = terms_of(pa.array([term], TEXT), (term.count(" ") + 1,) * 2, None)
            counts[row, alone.keys[0] % 64] += count
    values = counts * (np.log(41 / (1 + np.count_nonzero(counts, 0))) + 1)
    found = expand(Text("t", buckets=64, sublinear_tf=False), texts)
    np.testing.assert_allclose(found, values / np.linalg.norm(values, axis=1)[:, None].clip(1e-9), atol=1e-6)
    assert not len(Encoder([Text("t", buckets=64)]).fit(texts).state()["columns"][0]["utf8"])


def test_a_weight_is_a_repeated_row(expand):
    frame, weights = pd.DataFrame(mixed(30, 3)[0]), np.arange(30) % 3
    repeated = frame.loc[frame.index.repeat(weights)]
    column = Text("t", min_count=3)
    pd.testing.assert_frame_equal(expand(column, frame, frame, weights), expand(column, repeated, frame))


def test_terms_that_tie_at_the_limit_all_go():
    texts = {"t": ["a b c", "a b d", "a"]}
    for limit, kept in [(1, "a"), (3, "ab"), (4, "abcd")]:
        names = Encoder([Text("t", (1, 1), max_levels=limit)]).fit(texts).feature_names()
        assert sorted(names) == [f"t={word}" for word in kept]


@pytest.mark.parametrize(
    "cell", ["ab c " * 200_000, "x" * 10**6, "東京" * 170_000], ids=["words", "one", "cjk"]
)
def test_a_cell_of_a_megabyte_costs_memory_in_proportion(cell):
    table = pa.table({"t": [cell, *["short text"] * 1000]})
    Encoder([Text("t")]).fit(table)  # Compiling would count too.
    tracemalloc.start()
    batch = Encoder([Text("t")]).fit(table).encode(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
    assert batch.ragged.values[: batch.ragged.offsets[1]].square().sum() == pytest.approx(1)


def test_any_type_of_column_is_read_as_its_text(active):
    expected = active(Text("t"), {"t": ["7", None, "12"]})
    arrow = pa.array(["x", "7", None, "12"])[1:]
    for cells in (pd.Categorical(["7", None, "12"]), [7.0, np.nan, 12], arrow, arrow.dictionary_encode()):
        assert active(Text("t"), {"t": cells}) == expected
    assert active(Text("t"), {"t": [None, None]}, {"t": ["new"]}) == [{}]


def test_bad_input_is_refused_by_name():
    invalid = pa.array([b"ok \xf0"]).view(pa.string())
    for cells, message in [
        ([["a"]], "'t' holds list.*MultiValued"),
        (invalid, "'t' holds bytes that are not"),
    ]:
        with pytest.raises(InputError, match=message):
            Encoder([Text("t")]).fit(pa.table({"t": cells}))
    for options in ({"ngrams": 2}, {"chars": (3, 2)}, {"ngrams": None}, {"buckets": 8, "min_count": 2}):
        with pytest.raises(InputError, match=next(iter(options))):
            Text("t", **options)


def test_a_model_learns_the_words_and_keeps_them(tmp_path):
    frame = reviews(600)
    model = torchlin.LogisticRegression(C=10).fit(frame, "label")
    assert repr(model.columns_) == "[Text('review'), Numeric('stars')]"
    table = reporting.coefficients(model).set_index("feature")
    assert (table.coefficient.idxmax(), table.coefficient.idxmin()) == ("review=great", "review=awful")
    assert table.loc["review=great", "count"] == frame.review.str.contains("great").sum()
    values = model.columns_[0].bag(Table(frame))[
        :, [list(vocabulary(model.columns_[0])).index("review=great")]
    ]
    spread = values.toarray().std() * table.coefficient.max()
    assert table.loc["review=great", "impact"] == pytest.approx(spread, rel=0.15)

    new = pd.DataFrame({"review": ["GREAT!", "awful", "unheard", None], "stars": 0.0})
    scores = model.decision_function(new)
    assert scores[3] == pytest.approx(model.decision_function(frame.assign(stars=0)).mean(), abs=1e-4)
    assert model.unseen_shares(new) == {"review": 0.25}
    model.save(tmp_path / "model")
    for same in (torchlin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(same.decision_function(new), scores)
    assert model.decision_function(new.iloc[0].to_dict()) == pytest.approx(scores[:1])

    reasons = reporting.reasons(model, new, 2)
    assert reasons.reason_1.tolist() == ["review=great", "review=awful", "stars", "stars"]
    assert reasons.contribution_1[0] == pytest.approx(table.coefficient.max(), rel=1e-5)
    np.testing.assert_allclose(reporting.contributions(model, new).sum(axis=1), scores, atol=1e-5)
    labels = [label.get_text() for label in main_effects(model, frame).axes[0].get_xticklabels()]
    assert (labels[0].split()[0], labels[-1].split()[0]) == ("awful", "great")


def test_exports_refuse_it_by_name():
    model = torchlin.LinearSVM().fit(reviews(60), "label")
    for export in (torchlin.export.to_onnx, partial(torchlin.export.to_sql, table="rows")):
        with pytest.raises(InputError, match=r"Text column 'review' \(splitting words needs Unicode"):
            export(model)


@pytest.mark.parametrize("options", [{}, {"min_count": 4}, {"max_levels": 60}, {"buckets": 128}], ids=str)
def test_updates_end_with_the_vocabulary_of_one_fit(options, tmp_path):
    frame, test = reviews(600), reviews(300, 1)
    model = torchlin.LogisticRegression(columns=[Text("review", **options), "stars"])
    whole = clone(model).fit(frame, "label")
    for rows in (frame[:40], frame[40:300], frame[300:]):
        model.partial_fit(rows, "label").save(tmp_path / "model")
        model = torchlin.load(tmp_path / "model")
    assert vocabulary(model.columns_[0]) == vocabulary(whole.columns_[0])
    last = clone(whole).fit(frame[300:], "label")
    errors = [np.abs(own.predict_proba(test) - whole.predict_proba(test)).mean() for own in (model, last)]
    assert errors[0] < errors[1] / 2
    model.partial_fit(frame[:1].assign(review=""), "label", classes=[0, 1], decay=0.5)
    assert vocabulary(model.columns_[0]) == {name: n / 2 for name, n in vocabulary(whole.columns_[0]).items()}


def test_a_file_on_disk_gives_the_model_of_a_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_CELLS", 1)
    (frame := reviews(2500)).to_csv(path := tmp_path / "rows.csv", index=False)
    model = torchlin.LogisticRegression(tol=1e-7, columns=[Text("review", max_levels=50), "stars"])
    in_memory = clone(model).fit(frame, "label")
    on_disk = model.set_params(memory_limit=1).fit(path, "label")
    assert vocabulary(on_disk.columns_[0]) == vocabulary(in_memory.columns_[0])
    np.testing.assert_allclose(on_disk.predict_proba(path), in_memory.predict_proba(frame), atol=2e-3)
    monkeypatch.setattr(text_module, "_MOST_COUNTED", 1)
    assert vocabulary(clone(model).fit(path, "label").columns_[0]) == vocabulary(in_memory.columns_[0])


def test_ranks_add_up_their_counts():
    frame, barrier, sent = reviews(90), Barrier(2, timeout=60), [None, None]
    frame.loc[80, "review"] = ""

    def learned(rank):
        def all_gather(value):
            sent[rank] = value
            barrier.wait()
            values = list(sent)
            barrier.wait()
            return values

        world = Mock(size=2, all_gather=all_gather, any=lambda flag: any(all_gather(flag)))
        sample = Sample(Table(frame[30:] if rank else frame[:30]), None, world=world)
        return (column := Text("review", min_count=2).fit(sample)), column.level_totals(sample).weights

    alone = Encoder([Text("review", min_count=2)]).fit(frame)
    for column, totals in in_threads(learned, [0, 1], 2):
        assert list(vocabulary(column).items()) == list(vocabulary(alone.columns_[0]).items())
        assert not column.blanks_unseen
        np.testing.assert_allclose(totals, alone.level_totals[1:])


def test_a_search_learns_terms_from_each_folds_training_rows(monkeypatch):
    frame, seen, learn = reviews(90), [], Text._learn
    frame["review"] += [f" own{'x' * row}" for row in range(90)]

    def watched(column, sample):
        learn(column, sample)
        seen.append(sum(name.startswith("review=own") for name in vocabulary(column)))

    monkeypatch.setattr(Text, "_learn", watched)
    torchlin.SearchCV(torchlin.LinearSVM(), {"C": [0.1, 1]}, cv=3).fit(frame, "label")
    assert sorted(seen) == [60, 60, 60, 90]


def test_it_crosses_with_a_category_and_stands_beside_other_text(expand):
    rows = {"t": ["a b", "b"], "u": ["c", "c d"], "k": ["x", "y"]}
    first, second = Text("t", (1, 1), idf=False), Text("u", (1, 1), idf=False)
    found, half = expand([first, second, Crossed([first, "k"])], rows), 0.5**0.5
    expected = {"t=a": [half, 0], "t=b": [half, 1], "u=c": [1, half], "u=d": [0, half]}
    expected |= {"t=a & k=x": [half, 0], "t=b & k=x": [half, 0], "t=b & k=y": [0, 1]}
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected), check_like=True, check_dtype=False)
