"""Child interpreters, and the emulator's environment."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
EMULATOR = ROOT / "tests" / "emulator" / "python"


def run_python(code, emulator=True, **environment):
    """Runs code in a new interpreter, and returns what it printed."""
    paths = os.pathsep.join([str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "") * emulator])
    child = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": paths} | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert child.returncode == 0, child.stderr
    return child.stdout.strip()


def emulated(**options):
    """The environment of a process that has an emulated GPU with these options."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpu-emulator")
    cache.mkdir(parents=True, exist_ok=True)
    paths = os.pathsep.join(map(str, [EMULATOR, ROOT, ROOT / "kernels"]))
    return {"GPU_EMULATOR": json.dumps({"lazy": True, "cache": str(cache), **options}), "PYTHONPATH": paths}
