import threading
from contextvars import ContextVar

import pytest
import torch

from torchlin.runtime.threads import in_threads, one_core_each, stop_if_abandoned


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_each_has_one_core_and_the_callers_context(two_threads):
    name, seen, together = ContextVar("name"), [], threading.Barrier(2)
    name.set("caller")

    def work(_):
        together.wait()
        seen.append((name.get(), torch.get_num_threads()))

    one_core_each(work, [0, 1], 2)
    assert seen == [("caller", 1)] * 2
    assert in_threads(lambda _: torch.get_num_threads(), [0, 1], 2) == [
        2,
        2,
    ]  # Nor do later threads lose any.


def test_an_interruption_ends_the_others():
    running, threads = threading.Event(), threading.active_count()

    def work(item):
        if item == 0:
            running.wait()
            raise KeyboardInterrupt
        running.set()
        while True:
            stop_if_abandoned()

    with pytest.raises(KeyboardInterrupt):
        one_core_each(work, range(5), 2)
    assert threading.active_count() == threads
    stop_if_abandoned()
