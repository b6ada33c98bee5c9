"""The disk cache of winners' modules. numba keeps each one's machine code beside its file."""

from __future__ import annotations

from toolkit.loops.loading import digest
from toolkit.store.files import write_whole
from toolkit.store.home import home


def keep(module: str) -> str | None:
    """The file that holds this module, written if it is missing; None where it cannot be written."""
    path, data = home() / "code" / f"kernel_{digest(module)}.py", module.encode()
    try:
        if not path.exists() or path.read_bytes() != data:
            write_whole(path, data)
    except OSError:
        return None
    return str(path)
