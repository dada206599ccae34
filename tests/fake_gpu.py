"""A CUDA GPU made of host memory, so that the code for GPUs can be tested without one.

Its tensors say that they are on "cuda:0", and are as strict as real ones: they refuse to mix with
host tensors or to become NumPy arrays. Triton kernels run on them through the interpreter.
"""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda", 0)
_CLAIMS = {"device": GPU, "is_cuda": True, "is_cpu": False}
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
_SHAPED_BY_DATA = {"nonzero", "unique", "unique_consecutive", "bincount", "linalg_cholesky"}
_WAITING = {*_READS, *_SHAPED_BY_DATA, "new_tensor", "tensor"}
_MAY_MIX = {"copy_", "to", "set_"}

state = SimpleNamespace(may_wait=True, largest_download=0, has_float64=True, tiles=4)


class OnGPU(torch.Tensor):
    def record_stream(self, stream):
        pass

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Mode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _is_device(value):
    return type(value) is torch.device or (type(value) is str and value[:3] in ("cpu", "cud"))


def _leaves(values):
    """Torch's `tree_leaves` took longer than the calls themselves."""
    found = []
    for value in values:
        if isinstance(value, (tuple, list)):
            found += _leaves(value)
        else:
            found.append(value)
    return found


def _as_host(value):
    return "cpu" if _is_device(value) else value


def _destination(name, args, devices):
    """Whether the call asks for the GPU (True), for the host (False) or for neither."""
    if name == "to" and isinstance(args[-1], torch.Tensor) and len(args) == 2:
        return isinstance(args[1], OnGPU)
    if name in ("cuda", "cpu"):
        return name == "cuda"
    return torch.device(devices[0]).type == "cuda" if devices else None


def _check_mixing(name, args, tensors):
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if name in ("__getitem__", "__setitem__"):
        # A GPU's tensor takes the host's indices, and a plain slice takes values from anywhere.
        indices = [leaf for leaf in _leaves(args[1:2]) if isinstance(leaf, torch.Tensor)]
        if not indices:
            return
        tensors = [args[0], *args[2:]] if isinstance(args[0], OnGPU) else tensors
    strays = [t for t in tensors if isinstance(t, torch.Tensor) and not isinstance(t, OnGPU) and t.dim()]
    if strays and name not in _MAY_MIX:
        raise RuntimeError(f"Expected all tensors to be on the same device in {name}")


def _run(func, args, kwargs):
    with torch._C.DisableTorchFunction():
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name
        tensors, devices, there = [], [], False
        for leaf in _leaves((*args, *kwargs.values())):
            if isinstance(leaf, torch.Tensor):
                tensors.append(leaf)
                there = there or isinstance(leaf, OnGPU)
            elif _is_device(leaf):
                devices.append(leaf)
        if there and name in _CLAIMS:
            return _CLAIMS[name]
        if name == "pin_memory":
            return args[0]
        if "pin_memory" in kwargs:
            kwargs = {key: value for key, value in kwargs.items() if key != "pin_memory"}
        asked = None if name in ("device", "_parse_to") else _destination(name, args, devices)
        if not (there or asked):
            return func(*args, **kwargs)
        if there:
            _check_mixing(name, args, tensors)
        moved = asked == (not there) and name in ("to", "cpu", "cuda", "as_tensor") and bool(tensors)
        if not state.may_wait and (moved or name in _WAITING):
            raise RuntimeError(f"called a synchronizing CUDA operation: {name}")
        if devices:
            args, kwargs = tuple(map(_as_host, args)), {key: _as_host(value) for key, value in kwargs.items()}
        result = args[0] if name == "cuda" else func(*args, **kwargs)
        result = result.clone() if moved else result
        if not state.has_float64 and asked is not False and getattr(result, "dtype", None) == torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        if asked is False or (name == "copy_" and not isinstance(args[0], OnGPU)):
            state.largest_download = max(state.largest_download, result.numel())
            return result
        for leaf in _leaves((result,)):
            if type(leaf) is torch.Tensor:
                leaf.__class__ = OnGPU
        return result


class _RunAgain:
    """Stands in for a CUDA graph."""

    def __init__(self, run, batch, arrays):
        self._run = run

    def __call__(self, batch, arrays):
        self.arrays = [array.clone() for array in arrays]
        return self._run(batch, *self.arrays)


@cache
def _speed_up_the_interpreter():
    """Skip three chores that take half of its time and change no result."""
    from triton.runtime import interpreter

    # It computes every int32 operation again in int64, for an assertion that only its debug mode makes.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    # It patches `triton.language` at each call of a function, and restores it after each launch for the sake
    # of the compiler, which never runs in this process.
    patch, patched, kept = interpreter._patch_lang, {}, SimpleNamespace(restore=lambda: None)

    def patch_once(function):
        if id(function.__globals__) not in patched:
            patched[id(function.__globals__)] = function.__globals__
            patch(function)
        return kept

    # It builds a table of all types to look one up.
    look_up, types = interpreter._get_np_dtype, {}

    def numpy_type(kind):
        name = kind.scalar.name
        return types[name] if name in types else types.setdefault(name, look_up(kind))

    interpreter._patch_lang, interpreter._get_np_dtype = patch_once, numpy_type


@contextmanager
def installed(monkeypatch):
    from torchlin.kernels.gpu import backend

    _speed_up_the_interpreter()
    stand_ins = {
        # A CUDA build of torch would answer from `device_count`, and libraries would then call the driver.
        "is_available": lambda: False,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_capability": lambda device: (9, 0),
        "get_device_properties": lambda device: SimpleNamespace(multi_processor_count=1),
        "device": nullcontext,
        "stream": nullcontext,
        "Stream": MagicMock(),
        "current_stream": MagicMock(),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr("torchlin.solvers.sgd.Generator", lambda device: torch.Generator())
    monkeypatch.setattr("torchlin.model.devices.is_available", lambda: True)
    threads = partial(ThreadPoolExecutor, initializer=lambda: _Mode().__enter__())  # Each has its own modes.
    monkeypatch.setattr("torchlin.runtime.threads.ThreadPoolExecutor", threads)
    monkeypatch.setattr(backend, "Replay", _RunAgain)
    tile_of = backend._tile

    def long_tile(batch, outputs):
        """The interpreter spends its time by the tile, so long batches get a few long ones."""
        tile = tile_of(batch, outputs)
        return tile and tile._replace(ROWS=max(tile.ROWS, 2 ** len(batch).bit_length() // state.tiles))

    monkeypatch.setattr(backend, "_tile", long_tile)
    with _Mode():
        yield GPU


def with_whole_tiles(monkeypatch):
    """Give each launch of the interpreter one tile, or for encoding a few."""
    from triton.language import constexpr

    monkeypatch.setattr(state, "tiles", 1)
    monkeypatch.setattr("torchlin.encoding.pack_cuda._CELLS", constexpr(2048))


def as_mps(monkeypatch):
    """Make the pretend GPU's tensors like Apple's: on neither CUDA nor the CPU, and never float64."""
    monkeypatch.setitem(_CLAIMS, "is_cuda", False)
    monkeypatch.setattr(state, "has_float64", False)


@contextmanager
def no_waiting():
    """Raise at any call that would make the host wait for the GPU, real or pretended."""
    real = torch.cuda.is_available()
    if real:
        with warnings.catch_warnings(action="ignore"):  # It says that it is a prototype.
            torch.cuda.set_sync_debug_mode("error")
    state.may_wait = False
    try:
        yield
    finally:
        state.may_wait = True
        if real:
            torch.cuda.set_sync_debug_mode("default")
