"""A configuration as knob values, loop statistics, a loop tree or IR tokens."""
