"""Front ends, which read model formats, and the choice of one for a file."""

from tensorbus._frontends.reading import builtin_front_ends, find_front_end, open_source, read_model

__all__ = ["builtin_front_ends", "find_front_end", "open_source", "read_model"]
