"""The one place that tells how a user's text file is encoded."""

from __future__ import annotations

_USUAL = ["utf_8", "cp1252", "utf_16", "utf_32"]  # the last two only with a byte-order mark
_WIDE = ["utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]  # if a NUL is in the first two bytes


def encoding_of(data: bytes) -> str:
    """The codec for bytes that end on a whole character. What none suits is left for UTF-8 to refuse."""
    from charset_normalizer import from_bytes

    # The library ranks by likeness to prose, and would take a short table for Chinese, or "°C" for "Â°C".
    matches = from_bytes(data, cp_isolation=_WIDE if b"\0" in data[:2] else _USUAL, threshold=10)
    return min((match.encoding for match in matches), key=lambda name: name != "utf_8", default="utf_8")
