"""The options of `run`, which reach each process through one environment variable."""

import json
import os
from types import SimpleNamespace

VARIABLE = "GPU_EMULATOR"
CHECKS = {"uninit": 1, "race": 2, "early-exit": 4}
DEFAULTS = {
    "sms": 4,
    "devices": 1,
    "float64_slowdown": 2,
    "memory": 8 << 30,
    "shared": 227 << 10,
    "seed": 0,
    "timeout": 120,
    "allow": [],
    "lazy": False,
    "cache": None,
    "counters": None,
}

settings = SimpleNamespace(**{**DEFAULTS, **json.loads(os.environ.get(VARIABLE, "{}"))})
