"""Other tuners as searchers, for comparisons. Each is imported only when its search starts."""
