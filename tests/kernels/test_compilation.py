import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

# The hinges share a kernel but for a formula, so each architecture takes one.
LOSSES = {"80": ["logistic", "hinge"], "90": ["logistic", "squared_hinge"]}


@pytest.mark.triton
@pytest.mark.parametrize("architecture", LOSSES)
def test_kernels_compile_without_a_gpu(architecture):
    """In a process of its own, because Triton chooses its interpreter as it is imported."""
    program = Path(__file__).with_name("compile_for_gpus.py")
    settings = {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    settings["TRITON_DISABLE_LINE_INFO"] = "1"  # Only debuggers need it, and it slows the compiler.
    command = [sys.executable, program, architecture, *LOSSES[architecture]]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert Counter(run.stdout.split()) == {"sweep": 14, "_accumulate": 2, "_pack": 3}
