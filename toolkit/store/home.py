"""The folder in which Looplab keeps its store and caches."""

import os
from pathlib import Path


def home() -> Path:
    """`LOOPLAB_HOME`, or else the platform's user data folder. It may not exist yet."""
    if folder := os.environ.get("LOOPLAB_HOME"):
        return Path(folder).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("looplab", appauthor=False)
