"""What a researcher needs beyond `tk`: the parts of a searcher or a model, statistics, and the studies.

The names are listed in `research.pyi` and described in docs/research.md. Each is imported when it is first used.
"""

from toolkit.core.names import lazy_names

__all__, __getattr__, __dir__ = lazy_names(globals())
