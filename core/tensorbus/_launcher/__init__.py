"""Puts stand-ins for other people's modules in place, for a command or a test. It imports nothing heavy."""

from tensorbus._launcher.provision import Provision
from tensorbus._launcher.real_modules import find_real, import_real, is_real

__all__ = ["Provision", "find_real", "import_real", "is_real"]
