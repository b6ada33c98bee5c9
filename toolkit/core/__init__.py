"""Spaces, tasks, trials and the one tuning loop. Nothing here knows of numba or of models."""
