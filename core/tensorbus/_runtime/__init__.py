"""`Runtime` and `load`, which put the layers together."""

from tensorbus._runtime.runtime import Runtime, environment_of, load, on_created, open_environments

__all__ = ["Runtime", "environment_of", "load", "on_created", "open_environments"]
