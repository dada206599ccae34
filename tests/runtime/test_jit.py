import errno
import os
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event
from numba.extending import is_jitted

import torchlin.columns
from torchlin.runtime import interpreted, jit

PACKAGE = Path(torchlin.__file__).parent


def halved(number):
    return number / 2


CONSTANT = 1


def store_constant(out):
    out[0] = CONSTANT


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_runs_that_compile_for_other_types_at_once_keep_their_own_code(monkeypatch):
    with monkeypatch.context() as patch:  # Each looks before the other has written.
        patch.setattr("numba.core.caching.IndexDataCacheFile._load_index", lambda _: {})
        assert (jit.kernel(halved)(3), jit.kernel(halved)(0.5)) == (1.5, 0.25)
    later = jit.kernel(halved)
    with event.install_recorder("numba:compile") as compilations:
        assert (later(3), later(0.5)) == (1.5, 0.25)
    assert not compilations.buffer


def test_another_cpu_shares_no_file(tmp_path, monkeypatch):
    jit.kernel(halved)(3)
    monkeypatch.setattr("numba.core.codegen.JITCPUCodegen.magic_tuple", lambda _: ("another", "cpu", ""))
    jit.kernel(halved)(3)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


@pytest.mark.parametrize(("call", "code"), [("replace", errno.ENOSPC), ("makedirs", errno.EROFS)])
def test_a_full_or_read_only_cache_stops_nothing(monkeypatch, call, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, call, refuse)
    monkeypatch.setattr(jit._Announcer, "later", "")
    assert jit.kernel(halved)(3) == 1.5
    assert jit.callback(numba.float64(numba.int64), halved).ctypes(3) == 1.5
    assert "NUMBA_CACHE_DIR" in jit._Announcer.later


def test_an_edit_to_any_shared_helper_renews_the_cache():
    assert [pattern for pattern in jit._SOURCES if not list(PACKAGE.glob(pattern))] == []
    for path in PACKAGE.rglob("*.py"):
        if "runtime.jit import" in path.read_text() and path.parent.name != "gpu":
            module = import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
            helpers = [
                value.py_func
                for value in vars(module).values()
                if is_jitted(value) and value.targetoptions.get("no_cpython_wrapper")
            ]
            assert {Path(helper.__code__.co_filename) for helper in helpers} <= {path, *jit._SHARED_FILES}


def test_a_loop_is_compiled_anew_when_an_imported_constant_changes(monkeypatch):
    for value in (1, 2):
        monkeypatch.setitem(globals(), "CONSTANT", value)
        interpreted.Loop(store_constant)(interpreted.INTERPRETED_STEPS + 1, out := np.zeros(1))
        assert out[0] == value
