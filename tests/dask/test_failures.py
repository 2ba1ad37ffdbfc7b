"""Whatever goes wrong, the fit ends soon with the cause, and the cluster can train again."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Status, get_worker, wait

from gpugbdt.dask import WorkerLostError, from_local

from ..helpers import numbers, regressor, saved
from .clusters import assert_same_model, spread

X, y = numbers(noise=1)
CUTS = [200, 400]
PATIENCE = 30


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def endless(marker):
    """It makes the marker once it is training."""
    return from_local(regressor(n_estimators=10**6, callbacks=[lambda state: marker.touch()]))


def assert_recovered(client):
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))
    assert_same_model(regressor(n_estimators=2), (spread(client, X, CUTS), y, {}), (X, y, {}))


def test_the_cause_on_one_worker_is_what_is_raised(client):
    with pytest.raises(ValueError, match="y contains NaN"):
        from_local(regressor()).fit(spread(client, X, CUTS), np.where(np.arange(600) == 500, np.nan, y))
    last = max(client.nthreads())

    def objective(y, margins):
        if get_worker().address == last:
            raise ZeroDivisionError("mine")
        return margins - y, np.ones_like(y)

    with pytest.raises(ZeroDivisionError, match=f"mine\n.*{last}"):
        from_local(regressor(objective=objective)).fit(spread(client, X, CUTS), y)
    assert_recovered(client)


@pytest.mark.parametrize("paused_count", [1, 3])
def test_a_paused_worker_is_a_prompt_error(client, monkeypatch, paused_count):
    def set_paused(is_paused, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or its monitor would resume it
        dask_worker.status = Status.paused if is_paused else Status.running

    monkeypatch.setattr("gpugbdt.dask.tasks.PAUSE_TIMEOUT_SECONDS", 1.0)
    table = spread(client, X, CUTS).persist()
    wait(table)
    addresses = sorted(client.nthreads())[:paused_count]
    client.run(set_paused, True, workers=addresses)
    try:
        with pytest.raises(MemoryError, match=f"paused.*{addresses[0]}.*memory_limit"):
            from_local(regressor()).fit(table, y)
    finally:
        client.run(set_paused, False, workers=addresses)
    assert_recovered(client)


@pytest.mark.gpu
def test_the_fit_goes_on_without_nccl_if_that_cannot_start(client):
    def break_nccl(dask_worker):
        from gpugbdt.collective.nccl import NcclStartupError

        dask_worker.patches = [
            mock.patch("gpugbdt.dask.device_assignment.can_use_nccl", return_value=True),
            mock.patch("gpugbdt.dask.training.NcclCommunicator", side_effect=NcclStartupError("no network")),
        ]
        for patch in dask_worker.patches:
            patch.start()

    client.run(break_nccl)
    try:
        with pytest.warns(RuntimeWarning, match="NCCL could not start .no network"):
            model = regressor(n_estimators=2, device="cuda")
            assert_same_model(model, (spread(client, X, CUTS), y, {}), (X, y, {}))
    finally:
        client.run(lambda dask_worker: [patch.stop() for patch in dask_worker.patches])


def test_a_partition_that_cannot_be_computed(client):
    with pytest.raises(ZeroDivisionError):
        from_local(regressor()).fit(da.from_array(X, 200).map_blocks(lambda block: 1 // 0, meta=X[:0]), y)


def test_partitions_with_other_columns(client):
    ragged = da.from_array(X, 200).map_blocks(lambda block, block_id: block[:, block_id[0] :], meta=X[:0])
    with pytest.raises(ValueError, match="columns"):
        from_local(regressor()).fit(ragged, y)


@pytest.mark.parametrize("cuts", [CUTS, []])
def test_ctrl_c_stops_the_workers(client, tmp_path, cuts):
    def interrupt():
        wait_until((tmp_path / "started").exists)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        endless(tmp_path / "started").fit(spread(client, X, cuts), y)
    assert_recovered(client)


def test_a_client_that_goes_away_stops_the_workers(client, cluster, tmp_path):
    def fit(other):
        with other.as_current():
            endless(tmp_path / "started").fit(spread(other, X, CUTS), y)

    with ThreadPoolExecutor() as pool, Client(cluster, set_as_default=False) as other:
        fitting = pool.submit(fit, other)
        wait_until((tmp_path / "started").exists)
    assert fitting.exception() is not None
    assert_recovered(client)


def test_fits_at_once(client):
    table, estimators = spread(client, X, CUTS), [regressor(max_depth=depth) for depth in (1, 2, 3, 4)]
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda each: from_local(each).fit(table, y), estimators))
    assert [saved(each) for each in models] == [saved(each.fit(X, y)) for each in estimators]


def test_a_fit_inside_a_task(client):
    def fit(estimator):
        return saved(from_local(estimator()).fit(da.from_array(X, 200), y))

    assert client.submit(fit, regressor).result(PATIENCE) == saved(regressor().fit(X, y))


def test_a_failed_fit_resumes_from_its_checkpoint_on_other_workers(client, tmp_path):
    def fail(state):
        if state.index == 5:
            raise ZeroDivisionError

    def note(state):
        (tmp_path / f"round {state.index}").touch()

    model = from_local(regressor(subsample=0.7, checkpoint=tmp_path / "saved", checkpoint_seconds=0))
    with pytest.raises(ZeroDivisionError):
        model.set_params(callbacks=[fail]).fit(spread(client, X, CUTS), y)
    model.set_params(callbacks=[note]).fit(spread(client, X, [150]), y)
    assert saved(model) == saved(regressor(subsample=0.7).fit(X, y))
    assert not (tmp_path / "round 3").exists()


@pytest.mark.parametrize("cuts", [CUTS, []])
def test_a_killed_worker(client, tmp_path, cuts):
    address, process = sorted(client.run(os.getpid).items())[1 if cuts else 0]
    with ThreadPoolExecutor() as pool:
        fitting = pool.submit(endless(tmp_path / "started").fit, spread(client, X, cuts), y)
        wait_until((tmp_path / "started").exists)
        os.kill(process, signal.SIGKILL)
        with pytest.raises(WorkerLostError, match=address):
            fitting.result(PATIENCE)
    wait_until(lambda: address not in client.nthreads() and len(client.nthreads()) == 3)
    assert_recovered(client)
