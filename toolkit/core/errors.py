"""The one exception that Looplab raises on purpose."""


class LooplabError(ValueError):
    """Something cannot be done as asked. The message names the cause and the way out."""
