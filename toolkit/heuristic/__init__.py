"""The learned heuristic inside the compiler, and its training loop."""
