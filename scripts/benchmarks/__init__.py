"""The independent reference, its data sets, and the peers that torchlin is timed against."""
