"""The placeholder for internal classes that a format 1 pickle of a ``Dataset`` names."""

from types import SimpleNamespace


class Format1State(SimpleNamespace):
    """Holds an object's pickled attributes until ``data.pickle_migration`` reads them."""
