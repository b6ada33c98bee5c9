"""Measure a configuration: in worker processes, on a cluster, by the user's function or from a table."""
