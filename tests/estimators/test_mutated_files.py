"""A damaged file is a clear error, or a model that works. NUMBA_BOUNDSCHECK=1 makes this stricter."""

import pytest
from sklearn.base import clone

from gpugbdt import CheckpointError, ModelFileError, load_model

from .mutations import fuzz, originals, put_together, taken_apart


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return originals(tmp_path_factory.mktemp("originals"))


def test_a_mutated_file_is_refused_or_works(files, device, tmp_path):
    n_mutants = 600 if device.name == "cpu" else 90
    outcomes = fuzz(files, range(n_mutants), device, tmp_path)
    assert min(outcomes["loaded"], outcomes["refused"]) > n_mutants // 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header["parameters"].update(checkpoint="elsewhere"), "how to run a fit"),
        (lambda header: header["parameters"].update(colour=1), "unknown parameter 'colour'"),
        (lambda header: header["resolved"].update(max_depth=-1), "max_depth must be"),
        (lambda header: header["resolved"].pop("subsample"), "does not list the parameters"),
        (lambda header: header["sizes"].__setitem__(3, 10**18), "lists more than it holds"),
        (lambda header: header["inputs"][0][1].reverse(), "levels are not distinct texts in order"),
        (lambda header: header.update(classes=["object", ["a", "a", "b"]]), "a label is unsound"),
        (lambda header: header.update(estimator="GBDTRanker"), "does not hold a 'GBDTRanker'"),
        (lambda header: header["inputs"][0].__setitem__(3, "complex"), "value type is unknown"),
        (lambda header: header["inputs"][0].__setitem__(3, "number"), "its column's value type"),
        (lambda header: header.update(float32_sides=[[99, 0.5, 3]]), "float32_sides is invalid"),
        (lambda header: header.update(float32_sides=[[0, "0.5", 3]]), "float32_sides is invalid"),
        (lambda header: header.pop("flat"), "no valid 'flat'"),
    ],
)
def test_a_forged_header_is_named(files, tmp_path, change, message):
    header, arrays = taken_apart(files[0][0])
    change(header)
    (tmp_path / "model").write_bytes(put_together(header, arrays))
    with pytest.raises(ModelFileError, match=message):
        load_model(tmp_path / "model")


def test_a_checkpoint_with_the_right_digest_and_other_columns_is_refused(files, tmp_path):
    content, (X, y, _) = files[-1]
    header, arrays = taken_apart(content)
    header["inputs"].append(["number", [], [], "mixed"])
    header["names"].append("more")
    (path := tmp_path / "fit").write_bytes(put_together(header, arrays))
    with pytest.raises(CheckpointError, match="other data"):
        clone(load_model(path)).set_params(checkpoint=path, device="cpu").fit(X, y)
