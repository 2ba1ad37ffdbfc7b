"""The order in which a split scans categories."""

from ..language.intrinsics import inline


@inline
def sorts_before(key: float, category: int, other_key: float, other_category: int) -> bool:
    """Compare by key, and break ties by category code. It is true for a category and itself."""
    return (key < other_key) | ((key == other_key) & (category <= other_category))
