import numpy as np
import pytest

from torchlin.data.splits import folds, hold_out


def test_folds_share_no_test_rows_and_divide_no_group():
    groups = np.arange(300) // 3
    train, test = map(np.array, zip(*folds(groups % 2, 5, 0, groups), strict=True))
    assert test.sum(0).max() == 1 and (train == ~test).all()
    assert test.sum(1).tolist() == [60, 60, 60, 60, 54]  # `hold_out` spares a group of each class.
    assert (test.reshape(5, 100, 3) == test[:, ::3, None]).all()


def test_folds_by_time_train_on_earlier_rows():
    times = np.random.default_rng(0).permutation(100)
    found = [[sorted(times[side]) for side in fold] for fold in folds(times % 2, 5, 0, times=times)]
    assert found == [[list(range(end)), list(range(end, end + 20))] for end in (80, 60, 40)]


def test_each_class_gives_its_share_and_keeps_a_row():
    targets = np.repeat([0, 1, 2], [900, 100, 1])
    assert np.bincount(targets[hold_out(targets, 0.2, 0)], minlength=3).tolist() == [180, 20, 0]
    assert np.bincount(targets[~hold_out(targets, 0.999, 0)]).tolist() == [1, 1, 1]


def test_the_seed_decides():
    targets = np.arange(100) % 2
    assert (hold_out(targets, 0.2, 1) == hold_out(targets, 0.2, 1)).all()
    assert (hold_out(targets, 0.2, 1) != hold_out(targets, 0.2, 2)).any()


@pytest.mark.parametrize("seed", range(5))
def test_no_group_is_on_both_sides_and_a_rare_class_is(seed):
    groups = np.tile(np.arange(50), 6)
    targets = (np.arange(300) < 5).astype(int)
    held = hold_out(targets, 0.2, seed, groups)
    assert not set(groups[held]) & set(groups[~held])
    assert (held.sum(), targets[held].sum()) == (60, 1)


def test_the_latest_rows_are_held_out_and_equal_times_stay_together():
    times = np.random.default_rng(0).permutation(np.arange(100) // 7)
    assert (hold_out(np.arange(100) % 2, 0.2, 0, times=times) == (times >= 11)).all()


def test_groups_are_as_late_as_their_last_row():
    groups = np.array([0, 1, 1, 2, 2, 3, 3, 4, 4, 0])
    assert np.flatnonzero(hold_out(groups % 2, 0.2, 0, groups, np.arange(10.0))).tolist() == [0, 9]


def test_a_panel_whose_groups_all_end_together_is_still_split():
    groups, times = np.divmod(np.arange(300), 6)
    held = hold_out(times % 2, 0.2, 0, groups, times)
    assert (held.sum(), len(set(groups[held]))) == (60, 10)


@pytest.mark.parametrize("same", ["groups", "times"])
def test_one_group_or_time_cannot_be_split(same):
    assert not hold_out(np.arange(10) % 2, 0.5, 0, **{same: np.zeros(10)}).any()
