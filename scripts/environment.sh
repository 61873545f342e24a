# Sourced by the other scripts: sets $root and $venv, and defines `set_up`.
# TENSORBUS_VENV names another folder than .venv for the virtual environment.
root=$(CDPATH= cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=${TENSORBUS_VENV:-$root/.venv}
unset TENSORBUS_VENV # a copy of these scripts that a test runs must not replace this environment

fail() {
    printf '%s\n' "$@" >&2
    exit 2
}

is_recent_python() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' >/dev/null 2>&1
}

find_python() {
    local python
    for python in ${PYTHON:+"$PYTHON"} python3 python python3.{14,13,12,11}; do
        if is_recent_python "$python"; then
            printf '%s\n' "$python"
            return
        fi
        [ "$python" != "${PYTHON:-}" ] || fail "PYTHON is $python, which is not Python 3.11 or newer."
    done
    fail "Tensorbus needs Python 3.11 or newer, and none is on PATH." \
        "Install one, or name it: PYTHON=/path/to/python3 $0"
}

make_venv() {
    local python
    python=$(find_python) || exit
    "$python" -c 'import ensurepip, venv' 2>/dev/null ||
        fail "$python cannot make a virtual environment: its venv or ensurepip module is missing." \
            "On Debian and Ubuntu: sudo apt install python3-venv"
    echo "Making $venv" >&2
    "$python" -m venv --clear "$venv"
}

# set_up [EXTRA]: install the checkout into .venv, unless this pyproject.toml is installed already.
set_up() {
    local extra=${1:-} wanted
    local stamp=$venv/installed${extra:+-$extra}
    wanted=$(echo "$root" && cat "$root/pyproject.toml") # an editable install holds the checkout's path
    if ! is_recent_python "$venv/bin/python" || [ ! -e "$venv/bin/pip" ]; then
        make_venv
    fi
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing tensorbus${extra:+[$extra]} and its dependencies" >&2
        (cd "$root" && "$venv/bin/python" -m pip install -qq --disable-pip-version-check \
            --editable ".${extra:+[$extra]}" >&2) || fail "The installation failed: see pip's message above."
        printf '%s\n' "$wanted" >"$stamp"
    fi
    export PATH=$venv/bin:$PATH
}
