"""Looplab: learned autotuning of plain Python loop nests.

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that `import toolkit` loads
neither numba nor LightGBM.
"""

import builtins
import pkgutil
import re
from importlib import import_module
from typing import Any

__version__ = "0.1.0"
_STUB = (pkgutil.get_data(__name__, "__init__.pyi") or b"").decode()
_HOMES = {name: home for home, name in re.findall(r"^from (\S+) import (\w+)", _STUB, re.MULTILINE)}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'toolkit' has no attribute {name!r}")
    home = _HOMES[name]
    globals()[name] = import_module(f"{home}.{name}") if home == __name__ else getattr(import_module(home), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Register `%tune` and `%%tune`. In IPython, importing the package is enough."""
    import_module("toolkit.tuning.magics").register(shell)


if _shell := vars(builtins).get("get_ipython", lambda: None)():
    load_ipython_extension(_shell)
