"""Lets a processor that has no bfloat16 instructions run the kernels that use them."""

from tensorbus_cpu._jit.llvm import F32, U32, bfloat16, fma


def spelled_out(left, right, total):
    """VDPBF16PS as Intel's manual defines it: the product of the upper halves is added first."""
    left, right = left.view(U32), right.view(U32)
    total = fma((left & 0xFFFF0000).view(F32), (right & 0xFFFF0000).view(F32), total)
    return fma((left << 16).view(F32), (right << 16).view(F32), total)


def spell_out_where_missing(monkeypatch):
    real = bfloat16.instruction
    monkeypatch.setattr(bfloat16, "instruction", lambda target: real(target) or spelled_out)
