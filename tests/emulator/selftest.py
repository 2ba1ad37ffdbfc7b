"""Checks the emulator: `python selftest.py [PART_OF_A_NAME ...]`, with a Python that has CuPy."""

import os
import sys
import time
import traceback
import warnings

HERE = os.path.dirname(os.path.abspath(__file__))


def main(wanted):
    warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
    from checks import arrays, bugs, counters, instructions, kernels, processes

    passed = failed = 0
    for module in (arrays, kernels, instructions, bugs, counters, processes):
        for name, check in vars(module).items():
            title = f"{module.__name__.split('.')[1]}.{name.removeprefix('check_')}"
            if name.startswith("check_") and (not wanted or any(part in title for part in wanted)):
                start = time.perf_counter()
                try:
                    check()
                    verdict, passed = "ok  ", passed + 1
                except Exception:
                    traceback.print_exc()
                    verdict, failed = "FAIL", failed + 1
                print(f"{verdict} {title} ({time.perf_counter() - start:.2f} s)", flush=True)
    print(f"{passed} passed, {failed} failed")
    return bool(failed or not passed)


if __name__ == "__main__":
    if "GPU_EMULATOR" not in os.environ:
        os.execv(
            sys.executable,
            [sys.executable, os.path.join(HERE, "run"), "--quiet", "--", sys.executable, "-B", *sys.argv],
        )
    sys.exit(main(sys.argv[1:]))
