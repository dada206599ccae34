"""Choosing crosses: what `crosses=` adds to a fit."""
