"""`compile_for_gpus.py ARCHITECTURE LOSS...` compiles every kernel that is launched, and prints its name."""

import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from torchlin.batch import Batch, Ragged
from torchlin.encoding import pack_cuda
from torchlin.kernels.gpu import backend
from torchlin.objective.losses import LOSSES, loss_named

TARGET = GPUTarget("cuda", int(sys.argv[1]), 32)
# The most shared memory that every GPU from Ampere on can give a program.
SHARED_BYTES = 99 * 1024


def compile_only(kernel, grid, *arguments, **constants):
    compiled = kernel.warmup(*arguments, grid=grid, **constants)
    assert f".target sm_{TARGET.arch}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= SHARED_BYTES
    print(compiled.name)


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda device: 0, get_current_target=lambda: TARGET
    )
)
triton.JITFunction.__getitem__ = lambda kernel, grid: partial(compile_only, kernel, grid)
warnings.simplefilter("error")

ints = torch.ones(4, dtype=torch.int32)
ragged = Ragged(torch.arange(5), ints, torch.ones(4))
mixed = Batch(torch.ones(4, 13), ints[:, None].repeat(1, 26), ragged, ints)
for outputs in (1, 7):
    kernels, w, derivatives = backend.TritonBackend(), torch.ones(20, outputs), torch.ones(4, outputs)
    kernels.scores(mixed, w)
    for name in sys.argv[2:]:
        kernels.gradient(mixed, w, loss_named(name, outputs))
        kernels.hessian_product(mixed, w, loss_named(name, outputs), 1.0, derivatives)
    kernels.hessian_diagonal(mixed, len(w), LOSSES["hinge"], 1.0, derivatives)
for width, outputs in ((8192, 1), (8192, 128)):
    wide = Batch(torch.ones(4, width), ints[:, None][:, :0], None, ints)
    backend.TritonBackend().gradient(wide, torch.ones(width + 2, outputs), loss_named("logistic", outputs))

pack_cuda.sums([torch.ones(4), ints], np.zeros(2), torch.ones(4).double())
pack_cuda.pack([torch.ones(4), ints], np.ones((2, 3)), None, ints, torch.empty(4, 2))
pack_cuda.pack([ints], np.zeros(2, np.int64), ints.numpy(), None, ints[:, None])
