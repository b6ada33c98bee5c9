"""What can be proved of a tree: which steps depend on each other, and what a loop carries."""
