"""The loop that runs a solver under Lightning, with its logs and checkpoints."""
