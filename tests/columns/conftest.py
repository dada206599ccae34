import numpy as np
import pandas as pd
import pytest

from torchlin.columns import Column, Encoder


@pytest.fixture
def expand():
    """The one-hot expansion that columns stand for, as a frame with the features' names."""

    def expansion(columns, train, scored=None, weights=None, **settings):
        encoder = Encoder([columns] if isinstance(columns, Column) else columns, None, **settings)
        encoder.fit(train, weights)
        batch, again = (
            own.encode(train if scored is None else scored)
            for own in (encoder, Encoder.restore(encoder.state(), None))
        )
        assert all(a.equal(b) for a, b in zip(batch.tensors(), again.tensors(), strict=True))
        levels = np.zeros((len(batch), 1 + encoder.levels))
        np.add.at(levels, (np.arange(len(batch))[:, None], batch.codes.numpy()), 1)
        if batch.ragged:  # Set, not added: the solver needs each code at most once in a row.
            levels[batch.ragged.owners().numpy(), batch.ragged.codes.numpy()] = batch.ragged.values.numpy()
        return pd.DataFrame(
            np.hstack([batch.numbers.numpy(), levels[:, 1:]]), columns=encoder.feature_names()
        )

    return expansion


@pytest.fixture
def active(expand):
    """For each row, its features that are not zero."""
    return lambda *a, **k: [{n: v for n, v in row.items() if v} for row in expand(*a, **k).to_dict("records")]
