"""Sets of small integers, stored as 64-bit words with the lowest bit first."""

from typing import Any

from ..language.intrinsics import inline


@inline
def has_bit(bits: Any, index: int) -> bool:
    return (bits[index >> 6] >> (index & 63)) & 1 != 0
