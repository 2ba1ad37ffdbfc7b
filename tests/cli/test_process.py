"""What only a process of its own can show."""

import sys

import gpugbdt

from ..processes import run_python
from .tables import QUICK, flats, load, save


def test_the_help_imports_nothing_heavy():
    out = run_python(
        """
        import runpy, sys
        for arguments in (["--help"], ["train", "--help"], ["--version"]):
            sys.argv[1:] = arguments
            try:
                runpy.run_module("gpugbdt", run_name="__main__")
            except SystemExit as stop:
                assert stop.code == 0
        print(sorted({"numpy", "numba", "sklearn", "scipy", "pyarrow", "cupy", "rich"} & set(sys.modules)))
        """,
        emulator=False,
    )
    assert all(
        word in out for word in ("train", "predict", "cv", "explain", "info", "--target", gpugbdt.__version__)
    )
    assert out.endswith("[]")


def test_every_exported_name_is_there():
    assert all(getattr(gpugbdt, name).__name__ == name for name in gpugbdt.__all__)
    assert set(gpugbdt.__all__) <= set(dir(gpugbdt)) and not hasattr(gpugbdt, "Booster")


def test_info_says_why_there_is_no_gpu():
    out = run_python("import sys; sys.modules['cupy'] = None; from gpugbdt.cli import run; run(['info'])")
    assert "not used: The GPU needs CuPy, which is not installed" in out


def test_plot_is_an_attribute_once_it_is_asked_for():
    code = "import sys, gpugbdt; print('gpugbdt.plot' in sys.modules, gpugbdt.plot.__name__)"
    assert run_python(code, emulator=False) == "False gpugbdt.plot"


def test_new_processes_load_only_what_they_use(tmp_path, monkeypatch, device_name):
    monkeypatch.chdir(tmp_path)
    save("data.csv", flats())
    code = """
        import sys
        from gpugbdt.cli import main
        sys.argv[1:] = {!r}.split()
        assert main() == 0
        print("scipy" in sys.modules)
        """
    train = f"train data.csv --target rent --output model.gbdt {QUICK} --device {device_name}"
    predict = "predict model.gbdt data.csv --output out.csv"
    # The first prediction may have to compile, which imports more.
    printed = [run_python(code.format(line)) for line in (train, predict, predict)]
    assert (
        load("out.csv")["prediction"].tolist() == gpugbdt.load_model("model.gbdt").predict(flats()).tolist()
    )
    assert printed[-1] == str(sys.version_info < (3, 15))


def test_every_command_runs_without_importing_pandas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = flats()
    save("data.csv", frame)
    frame.astype({"city": "category", "listed": "datetime64[ns]"}).to_parquet("data.parquet")
    lines = [
        line
        for data in ("data.csv", "data.parquet")
        for line in (
            f"cv {data} --target city --skip-unlabelled {QUICK}",
            f"cv {data} --target lift --group zip --folds 2 --estimator cart",
            f"train {data} --target rent --validation {data} --output model.gbdt {QUICK}",
            f"explain model.gbdt {data} --keep-all --output reasons.parquet",
            f"predict model.gbdt {data} --keep-all --output out.csv",
        )
    ]
    code = f"""
        import sys
        from gpugbdt.cli import main
        for line in {lines}:
            sys.argv[1:] = [*line.split(), "--device", "cpu"]
            assert main() == 0, line
        print("pandas" in sys.modules)
        """
    assert run_python(code, emulator=False).endswith("False")
    assert load("out.csv")["prediction"].tolist() == gpugbdt.load_model("model.gbdt").predict(frame).tolist()
