"""Plain functions, which Python runs: where their regions may lie, what those take, and how they are read."""
