"""The disk cache of compiled kernels, in processes that run a private copy of the kernels' package."""

import ctypes
import json
import math
import os
import platform
import shutil
import stat
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from gpugbdt_kernels import cache
from gpugbdt_kernels.compiler.cpu import compile_kernel
from gpugbdt_kernels.objectives import losses
from gpugbdt_kernels.runtime.host_math import ExpOrLogArgs, hash_indices

from ..processes import run_python

EXPECTED = hash_indices(1, 3).tolist()
# The kernel is in runtime/host_math.py, and inlines a function of common/deterministic_math.py.
PROGRAM = """
import json, sys
from gpugbdt_kernels.runtime.host_math import hash_indices
{}
print(json.dumps([hash_indices(1, 3).tolist(), "numba" in sys.modules]))
"""
OTHER_MIX = "\n\n@inline\ndef splitmix64(key: int, value: int) -> int:\n    return key + value\n"


class Run(NamedTuple):
    hashes: list[int]
    compiled: bool
    err: str


def obey_permissions():
    """Root ignores permissions, unless it gives up its capabilities and may not regain them."""
    if os.geteuid() == 0:
        library, no_new_privileges = ctypes.CDLL(None), 38
        assert library.prctl(no_new_privileges, 1, 0, 0, 0) == 0
        assert library.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0


class Install:
    def __init__(self, directory):
        self.directory, self.package, self.home = (
            directory,
            directory / "site" / "gpugbdt_kernels",
            directory / "home",
        )

    def start(self, before="", **environment):
        kept = {
            name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG", "GPU"))
        }
        own = {"PYTHONPATH": str(self.package.parent), "HOME": str(self.home)}
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM.format(before)],
            env=kept | own | environment,
            cwd=self.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=obey_permissions,
        )

    @staticmethod
    def finish(process):
        out, err = process.communicate(timeout=300)
        assert process.returncode == 0, err
        return Run(*json.loads(out), err)

    def run(self, before="", **environment):
        return self.finish(self.start(before, **environment))

    def kept(self, where=None):
        return sorted((where or self.directory).rglob("kernels-*/*"))

    def upgrade(self):
        with (self.package / "common/deterministic_math.py").open("a") as file:
            file.write(OTHER_MIX)


def make_read_only(directory):
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o555)


COMPILED, LOADED = Run(EXPECTED, True, ""), Run(EXPECTED, False, "")


@pytest.fixture
def empty(tmp_path):
    install = Install(tmp_path)
    shutil.copytree(cache.PACKAGE, install.package, ignore=shutil.ignore_patterns("__pycache__"))
    install.home.mkdir()
    return install


@pytest.fixture(scope="module")
def first_run():
    return {}


@pytest.fixture
def warm(empty, first_run):
    """An install that has run once. To save time, all but the first are given the first's files."""
    if not first_run:
        assert empty.run() == COMPILED
        first_run.update({path.relative_to(empty.directory): path.read_bytes() for path in empty.kept()})
    for path, content in first_run.items():
        (empty.directory / path).parent.mkdir(parents=True, exist_ok=True)
        (empty.directory / path).write_bytes(content)
    return empty


def test_a_read_only_install_uses_what_was_compiled_before(warm):
    make_read_only(warm.package)
    assert warm.run() == LOADED
    assert not any(warm.home.iterdir())


def test_a_read_only_install_keeps_its_kernels_in_the_home(empty):
    make_read_only(empty.package)
    assert [empty.run(), empty.run()] == [COMPILED, LOADED]
    assert empty.kept() == empty.kept(empty.home / ".cache" / "gpugbdt") != []


@pytest.mark.parametrize("home", ["home", "absent/home"])
def test_with_nowhere_to_write_it_works_and_names_the_remedy(empty, home):
    make_read_only(empty.directory)
    run = empty.run(
        "from gpugbdt_kernels.runtime.host_math import *; compute_log([1])", HOME=str(empty.directory / home)
    )
    assert run.hashes == EXPECTED and run.err.count("Set NUMBA_CACHE_DIR") == 1 and not empty.kept()


def test_the_users_directory_is_the_only_one(warm):
    chosen = warm.directory / "new" / "directory"
    assert [warm.run(NUMBA_CACHE_DIR=str(chosen)) for _ in range(2)] == [COMPILED, LOADED]
    assert warm.kept(chosen)


def test_a_full_disk_leaves_no_part_of_a_file(empty):
    run = empty.run(
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))", PYTHONDONTWRITEBYTECODE="1"
    )
    assert run.hashes == EXPECTED and "cannot keep" in run.err and not empty.kept()


def test_a_change_to_an_inlined_function_in_another_file_is_noticed(warm):
    warm.upgrade()
    assert warm.run() == Run([1, 2, 3], True, "")


def test_old_code_in_a_running_process_is_not_kept_as_the_new(empty):
    upgrade = f"open({str(empty.package / 'common/deterministic_math.py')!r}, 'a').write({OTHER_MIX!r})"
    assert empty.run(upgrade) == COMPILED
    assert not empty.kept()


def test_another_numba_compiles_again(warm):
    record = warm.package.parent / "numba-0.68.99.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: numba\nVersion: 0.68.99\n")
    assert warm.run() == COMPILED


def test_two_processors_share_a_directory(warm):
    plainer = {"NUMBA_CPU_NAME": "generic"}
    assert [warm.run(**plainer), warm.run(), warm.run(**plainer)] == [COMPILED, LOADED, LOADED]
    assert len({path.read_bytes()[cache.CHECKSUM_BYTES :] for path in warm.kept()}) == 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names a feature of x86")
def test_one_model_of_processor_with_other_features_compiles_again(warm):
    assert warm.run(NUMBA_CPU_FEATURES="-avx") == COMPILED


def test_a_damaged_file_is_replaced(warm):
    (path,) = warm.kept()
    path.write_bytes(path.read_bytes()[:-50])
    assert [warm.run(), warm.run()] == [COMPILED, LOADED]


def test_processes_compile_at_once(empty):
    runs = list(map(empty.finish, [empty.start() for _ in range(3)]))
    assert all(run in (COMPILED, LOADED) for run in runs)
    assert len(empty.kept()) == 1 and empty.run() == LOADED


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "gpugbdt"


def test_no_damage_goes_unnoticed(directory):
    store = cache.Cache([])
    store.get(hash_indices, lambda: b"sound code")
    (path,) = directory.glob("*/*")
    sound = path.read_bytes()
    flipped = [sound[:i] + bytes([sound[i] ^ 1]) + sound[i + 1 :] for i in range(len(sound))]
    for damaged in (*flipped, *(sound[:i] for i in range(len(sound))), sound + b"\0", bytes(len(sound))):
        path.write_bytes(damaged)
        assert store.get(hash_indices, lambda: b"new code") == b"new code"
    path.write_bytes(sound)
    assert store.get(hash_indices, lambda: b"new code") == b"sound code"


def open_to_others(path):
    path.chmod(path.stat().st_mode | 0o002)


def open_to_group(path):
    path.chmod(path.stat().st_mode | 0o020)


def replace_with_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


@pytest.mark.parametrize(
    ("pattern", "expose"),
    [("*", open_to_others), ("*", open_to_group), ("*", replace_with_link), ("*/*", open_to_others)],
)
@pytest.mark.filterwarnings("ignore:gpugbdt cannot keep")
def test_code_that_another_user_could_have_written_is_not_loaded(directory, pattern, expose):
    cache.Cache([]).get(hash_indices, lambda: b"planted code")
    expose(next(directory.glob(pattern)))
    assert cache.Cache([]).get(hash_indices, lambda: b"own code") == b"own code"


def test_an_entry_that_another_user_owns_is_not_trusted(tmp_path):
    status = list(tmp_path.stat())
    assert cache._is_trusted(os.stat_result(status))
    status[stat.ST_UID] = max(os.geteuid(), cache.PACKAGE.stat().st_uid) + 1
    assert not cache._is_trusted(os.stat_result(status))


def test_a_permissive_umask_still_gives_a_usable_cache(directory):
    previous_umask = os.umask(0)
    try:
        cache.Cache([]).get(hash_indices, lambda: b"code")
    finally:
        os.umask(previous_umask)
    assert cache.Cache([]).get(hash_indices, lambda: b"compiled again") == b"code"


def test_an_upgraded_zip_archive_does_not_run_stale_code(empty):
    def run_from_archive():
        archive = shutil.make_archive(empty.directory / "archive", "zip", empty.package.parent)
        return empty.run(PYTHONPATH=archive)

    assert [run_from_archive(), run_from_archive()] == [COMPILED, LOADED]
    empty.upgrade()
    assert run_from_archive() == Run([1, 2, 3], True, "")


def test_upgrades_do_not_fill_the_disk(directory):
    others = directory / "kernels-of-somebody-else"
    others.mkdir(parents=True)
    for version in range(3 * cache.GENERATIONS_KEPT):
        for generation in directory.iterdir():  # a day goes by
            os.utime(generation, (0, generation.stat().st_mtime - 86400))
        assert (
            cache.Cache(["in daily use"]).get(hash_indices, lambda version=version: b"%d" % version) == b"0"
        )
        cache.Cache([version]).get(hash_indices, lambda: b"code")
    assert len(list(directory.glob("*/*"))) == cache.GENERATIONS_KEPT and others.exists()


def test_closures_of_one_name_are_told_apart():
    def closing_over(value):
        return lambda: value

    values = [
        1,
        2,
        True,
        "1",
        losses.SQUARED_ERROR,
        losses.PRECOMPUTED_GRADIENTS,
        closing_over(1),
        closing_over(2),
        Path,
        int,
    ]
    assert len({cache.get_cache_name(closing_over(value)) for value in values}) == len(values)


def test_a_bounds_check_reports_also_from_the_cache(warm):
    overrun = """
from gpugbdt_kernels.runtime.host_math import HashArgs, fill_hashes, np, run_serial
run_serial(fill_hashes, HashArgs(hashes=np.zeros(4, np.int64)[:2]), 3)"""
    runs = [warm.run(overrun, NUMBA_BOUNDSCHECK="1") for _ in range(2)]
    assert [run.compiled for run in runs] == [True, False]
    assert all("IndexError: Buffer[numpy.int64] in fill_hashes" in run.err for run in runs)


def test_a_later_process_fits_and_predicts_without_numba():
    code = """
        import sys, numpy as np, gpugbdt
        X = np.random.default_rng(0).normal(size=(300, 3))
        gpugbdt.GBDTClassifier(n_estimators=3, device="cpu").fit(X, X[:, 0] > 0).predict_proba(X)
        print("numba" in sys.modules)
        """
    assert [run_python(code, emulator=False) for _ in range(2)][1] == "False"


def test_a_kernel_that_needs_numbas_runtime_is_refused():
    def scale(args: ExpOrLogArgs, first: int, stop: int) -> None:
        args.values[0] = math.ldexp(args.values[0], stop)

    with pytest.raises(TypeError, match="scale calls numba_ldexp"):
        compile_kernel(scale)
