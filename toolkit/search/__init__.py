"""Searchers: they are asked for configurations and told of trials."""
