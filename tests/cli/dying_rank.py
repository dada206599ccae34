"""`dying_rank.py COMMAND` is a rank that saves at every step. The second is killed before its second."""

import os
import signal
import sys
from itertools import count

from torchlin.cli import main
from torchlin.training import driver, resuming

resuming._SECONDS = resuming._PATIENCE = 0
steps, step = count(1), driver.SolverModule.training_step


def training_step(*arguments):
    if next(steps) == 2 and os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    step(*arguments)


driver.SolverModule.training_step = training_step
sys.exit(main(sys.argv[1:]))
