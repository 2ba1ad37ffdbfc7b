"""Format 1 pickles of a ``Dataset`` name this module. See ``pickle_migration``."""

from ..serialization.format_1_state import Format1State

Source = Format1State
