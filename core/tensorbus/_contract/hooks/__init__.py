"""The hook specifications, one module for each family."""

import pluggy

API_VERSION = 1
"""The version of the plugin contract. A plugin states the one it was written for as `TENSORBUS_API`."""

PROJECT = "tensorbus"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""The decorator that marks a function or method as a plugin's implementation of a hook.

The function has the name of the hook, such as `tensorbus_devices`, and may leave out any argument that it
does not need. A plugin with an unknown hook, or with a hook that lacks this decorator, is not loaded.
"""
