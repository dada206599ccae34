"""Synthetic short texts, whose words follow Zipf's law."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

_WORDS = 200_000


def _vocabulary(generator: np.random.Generator) -> pa.Array:
    """As in English, common words are short. Some are capitalised, accented or followed by a comma."""
    lengths = 1 + generator.poisson(np.log(2 + np.arange(_WORDS)) * 0.6)
    letters = generator.choice(list("etaoinshrdlcumwfgypbvkjxqz" * 40 + "éü"), lengths.sum()).tolist()
    words = ["".join(letters[end - size : end]) for end, size in zip(lengths.cumsum(), lengths, strict=True)]
    return pa.array([*words, *map(str.capitalize, words), *(f"{word}," for word in words)], pa.large_string())


def short_texts(rows: int, seed: int) -> pd.DataFrame:
    """`text` has 15 words on average. `label` follows a tenth of the words, which one common word negates."""
    generator = np.random.default_rng(seed)
    vocabulary, offsets = _vocabulary(generator), np.append(0, (3 + generator.poisson(12, rows)).cumsum())
    shares = 1 / (np.arange(_WORDS) + 2.7) ** 1.1
    words = np.repeat(np.arange(_WORDS), generator.multinomial(offsets[-1], shares / shares.sum()))
    generator.shuffle(words)
    effects = (generator.normal(0, 3, _WORDS) * (generator.random(_WORDS) < 0.1))[words]
    effects[1:] *= np.where(words[:-1] == 2, -1, 1)
    scores = np.add.reduceat(effects, offsets[:-1])
    forms = generator.choice(3, len(words), p=[0.85, 0.1, 0.05])
    lists = pa.LargeListArray.from_arrays(offsets, vocabulary.take(words + _WORDS * forms))
    texts = pc.binary_join(lists, pa.scalar(" ", vocabulary.type))
    labels = generator.random(rows) < expit(scores - np.median(scores))
    return pd.DataFrame({"text": texts.to_pandas(), "label": labels.astype(int)})
