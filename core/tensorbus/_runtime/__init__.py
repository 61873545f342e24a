"""`Runtime` and `load`, which put the layers together."""

from tensorbus._runtime.runtime import Runtime, load

__all__ = ["Runtime", "load"]
