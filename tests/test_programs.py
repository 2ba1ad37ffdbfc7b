"""The examples and the benchmark commands run."""

import json
import re

import pytest

from benchmarks import fit, profile

from .processes import ROOT, run_python
from .test_docs import ON_THE_CPU


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_learns(path):
    output = run_python(ON_THE_CPU + path.read_text())
    assert float(output.rpartition("test accuracy: ")[2]) > 0.9


def test_the_profile_sees_inside_recorded_rounds(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["profile", "small", "--threads", "2"])
    profile.main()
    assert re.search(r"finish_subtrees +100 calls", capsys.readouterr().out)


def test_the_benchmark_runs_every_kind_of_case(tmp_path):
    options = ["--scale", "0.001", "--repeats", "1", "--output", str(tmp_path / "out"), "--peers"]
    fit.main(["tall", "multiclass", "*-small", *options])
    results = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert len(results) > 20 and all(each["seconds"]["gpugbdt"] > 0 for each in results)
