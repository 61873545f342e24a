"""No loop of the executor turns outside the `try` or `with` around it, where Ctrl-C would skip the clean-up.

Python compiles some loops that way from 3.12 on. The platform script runs this on 3.12 and 3.14.
"""

import dis
from pathlib import Path
from types import CodeType

import pytest

import tensorbus

PACKAGE = Path(tensorbus.__file__).parent


def unguarded_loops(code):
    bytecode = dis.Bytecode(code)
    names = {each.offset: each.opname for each in bytecode}

    def handler(offset):
        entries = bytecode.exception_entries
        return next((names[each.target] for each in entries if each.start <= offset < each.end), None)

    for jump in bytecode:
        if (
            jump.opname == "JUMP_BACKWARD"
            and not handler(jump.offset)
            and handler(jump.argval) == "PUSH_EXC_INFO"
        ):
            yield f"{code.co_qualname}, line {jump.positions.lineno}"
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from unguarded_loops(inner)


@pytest.mark.parametrize("package", ["_device", "_executor", "_manager", "_model"])
def test_every_loop_turns_inside_its_guard(package):
    files = list((PACKAGE / package).rglob("*.py"))
    assert files
    found = [loop for file in files for loop in unguarded_loops(compile(file.read_bytes(), file, "exec"))]
    assert found == []
