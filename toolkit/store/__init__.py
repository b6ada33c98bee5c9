"""Keep trials, and read and write other tuners' files."""
