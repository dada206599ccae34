"""Parametrizing by a few combinations, for tests whose full product would be slow and show nothing more."""

from itertools import combinations, product

import pytest


def each_pair(options, **settings):
    """Every two values of different options meet in at least one case.

    `options` maps names, as `pytest.mark.parametrize` takes them, to values. `settings` are that mark's too.
    """
    return _covering(options, 2, settings)


def each_value(options, **settings):
    """Like `each_pair`, but every value need only be in one case."""
    return _covering(options, 1, settings)


def _covering(options, strength, settings):
    """Greedily. Of equally useful cases, it takes the one whose values have been used least."""
    values = [
        [value if "," in names else (value,) for value in choices] for names, choices in options.items()
    ]
    cases = list(product(*([(at, n) for n in range(len(own))] for at, own in enumerate(values))))
    missing, chosen = {group for case in cases for group in combinations(case, strength)}, []

    def worth(case):
        new = len(missing.intersection(combinations(case, strength)))
        return new, -sum(value in other for value in case for other in chosen)

    while missing:
        chosen.append(max(cases, key=worth))
        missing -= set(combinations(chosen[-1], strength))
    rows = [[part for at, n in case for part in values[at][n]] for case in chosen]
    return pytest.mark.parametrize(", ".join(options), rows, **settings)
