"""Cost models: features in, order out. A lower score means faster."""
