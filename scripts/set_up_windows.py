"""Installs the checkout with an extra into a virtual environment, as `environment.sh` does elsewhere."""

import subprocess
import sys
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036 - this runs on whichever Python the user has
    sys.exit("Tensorbus needs Python 3.11 or newer. Install one, or name it: set PYTHON=C:\\path\\python.exe")

root, folder, extra = Path(__file__).resolve().parents[1], Path(sys.argv[1]), sys.argv[2]
stamp = folder / f"installed-{extra}"
wanted = bytes(root) + (root / "pyproject.toml").read_bytes()  # an editable install holds the checkout's path
if not (folder / "Scripts" / "pip.exe").exists():
    print(f"Making {folder}", file=sys.stderr)
    venv.create(folder, clear=True, with_pip=True)
if not stamp.exists() or stamp.read_bytes() != wanted:
    print(f"Installing tensorbus[{extra}] and its dependencies", file=sys.stderr)
    pip = [folder / "Scripts" / "python.exe", "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--editable", f".[{extra}]"], cwd=root).returncode:
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_bytes(wanted)
