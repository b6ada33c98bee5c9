"""Repeat runs over searchers, tasks and seeds, and record datasets."""
