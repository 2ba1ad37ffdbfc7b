"""Pictures of a fitted model. Each returns its axes, which are those given or a new figure's."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError("gpugbdt.plot needs Matplotlib: pip install 'gpugbdt[plot]'", name="matplotlib")

from .curves import learning_curves
from .importance import importances, shap_summary
from .trees import tree

__all__ = ["importances", "learning_curves", "shap_summary", "tree"]
