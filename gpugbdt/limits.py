"""The largest inputs and models that the code supports. docs/limits.md gives them to users."""

MAX_ROWS = 2**31 - 1  # row numbers are int32
MAX_FEATURES = 2**22 - 1  # a packed route has 22 bits for its column
MAX_OUTPUTS = 10_000  # classes or targets; each takes a tree a round and a margin a row
MAX_RARE_CLASSES = 1000  # more, with under two rows each on average, are identifiers or measurements
MAX_ROUNDS = 2**31 - 1  # or trees of a forest; each has a node at least
MAX_NODES = 2**31 - 1  # of a model; a node's children and its category set are int32

# Powers of ten, either way from 1. Gains multiply the squares of these, and must neither overflow nor vanish.
TARGET_DIGITS = 80
WEIGHT_DIGITS = 30
# Boosting's gradients have 30 bits, so a row that is lighter than the heaviest by more than this counts for
# next to nothing. That is harmless unless the rows that are left are so few that the trees can isolate them.
WEIGHT_SPAN = 1e9
MIN_HEAVY_SHARE = 0.1


def check_count(count: int, limit: int, wording: str, advice: str = "") -> None:
    """``wording`` has a place for the count."""
    if count > limit:
        raise ValueError(f"{wording.format(f'{count:,}')}, and the limit is {limit:,}. {advice}".rstrip())
