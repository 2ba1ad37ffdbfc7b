"""From Dask collections to the rows that each worker holds."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.utils import key_split
from distributed import Client, Future, futures_of

from ..data.input_adapter import as_array
from ..data.targets import read_vector
from ..devices import Array, get_array_module
from .tasks import wait_for_futures

# A table and what comes with its rows, by the names of Dataset's arguments.
Columns = dict[str, Any]
# Some rows of one partition: "X", their global numbers as "rows" (a range or an array), and for each of the
# other names a list of pieces that add up to those rows. It is a dict, so that Dask finds the futures in it.
Part = dict[str, Any]
PartitionsByWorker = dict[str, list[Part]]  # by worker

# The tasks by which Dask reorders the rows of a frame.
SHUFFLING = re.compile("(shuffle|hash-join)-transfer|(task|simple|disk)shuffle|broadcastjoin")


def check_table(X: Any) -> Any:
    """X with whole rows in each block."""
    if not is_dask_collection(X) or not hasattr(X, "ndim"):
        raise TypeError(
            f"X must be a Dask array or dataframe, not {type(X).__name__}. For a table in memory, use"
            " gpugbdt's own estimators."
        )
    if X.ndim != 2:
        raise ValueError(f"X must be a table of rows and columns, but it has {X.ndim} dimension(s)")
    return whole_rows(X)


def whole_rows(values: Any) -> Any:
    return values.rechunk({1: -1}) if isinstance(values, da.Array) and values.ndim == 2 else values


def take(block: Any, rows: slice | np.ndarray) -> Any:
    if hasattr(block, "iloc"):
        return block.iloc[rows]
    return (block.tocsr() if hasattr(block, "tocsr") else block)[rows]


def _place_of(block: Any) -> tuple[int, ...]:
    return block.key[1:]


def _count_rows(block: Any) -> int:
    return block.shape[0]


def _compute(client: Client, sets: list[Columns]) -> list[dict[str, list[Future]]]:
    """The blocks of every collection, in order.

    They are computed together, so that the columns of one frame come from one read, and one shuffle: a second
    shuffle would put the rows in another order. Dask cannot optimise arrays and frames together.
    """
    blocks: list[dict[str, list[Future]]] = [{} for _ in sets]
    lazy: dict[bool, list[tuple[dict[str, list[Future]], str, Any]]] = {}
    for found, columns in zip(blocks, sets, strict=True):
        for name, values in columns.items():
            if not is_dask_collection(values):
                values = as_array(values)
                values = da.from_array(values, -1 if values.dtype.hasobject else "auto", name=False)
            if getattr(values, "ndim", 0) not in (1, 2):
                raise ValueError(f"{name} must be an array or a series, with a row for each of X's")
            lazy.setdefault(isinstance(values, da.Array), []).append((found, name, whole_rows(values)))
    for entries in lazy.values():
        persisted = client.persist([values for _, _, values in entries])
        for (found, name, _), values in zip(entries, persisted, strict=True):
            found[name] = sorted(futures_of(values), key=_place_of)
    return blocks


def _pieces(client: Client, blocks: list[Future], edges: np.ndarray, rows: range) -> Iterator[Future]:
    """Some rows of a collection whose blocks may end anywhere. A block is cut where it lies."""
    for place in range(np.searchsorted(edges, rows.start, "right") - 1, np.searchsorted(edges, rows.stop)):
        start, stop = edges[place : place + 2].tolist()
        if rows.start <= start < stop <= rows.stop:
            yield blocks[place]
        elif start < stop:
            cut = slice(max(rows.start - start, 0), rows.stop - start)
            yield client.submit(take, blocks[place], cut, pure=False)


def _shuffles(values: Any) -> set[Any]:
    keys = values.__dask_graph__() if is_dask_collection(values) else ()
    return {key for key in keys if SHUFFLING.search(key_split(key))}


def _check_pairing(columns: Columns) -> None:
    """Two runs of a shuffle may order the rows differently, so all must come from one run or from none."""
    is_array = [isinstance(values, da.Array) for values in columns.values()]
    if not any(is_array) and all(map(is_dask_collection, columns.values())):
        return  # Dask gives the columns of one frame one shuffle
    shuffles = {name: _shuffles(values) for name, values in columns.items()}
    for name, own in shuffles.items():
        if name != "X" and (own or shuffles["X"]) and not (all(is_array) and own == shuffles["X"]):
            raise ValueError(
                f"The rows of X and {name} may be in different orders: Dask shuffles, sorts or merges a frame"
                " anew for each array that is made of it. Persist the frame first, or give its columns"
                " without making arrays of them."
            )


def _locate(
    client: Client, blocks: dict[str, list[Future]], edges: dict[str, np.ndarray]
) -> PartitionsByWorker:
    n_rows = edges["X"][-1]
    if not n_rows:
        raise ValueError("X has 0 rows while a minimum of 1 is required.")
    for name, ends in edges.items():
        if ends[-1] != n_rows:
            raise ValueError(f"{name} has {ends[-1]} rows, but X has {n_rows}: their lengths must match")
    holders, load = client.who_has(blocks["X"]), Counter[str]()
    holdings: PartitionsByWorker = {}
    for place, block in enumerate(blocks["X"]):
        if rows := range(*edges["X"][place : place + 2].tolist()):
            # A block has no holder if that has just died. Dask makes it again, wherever it is asked for.
            address = min(sorted(holders.get(block.key) or client.nthreads()), key=load.__getitem__)
            load[address] += len(rows)
            part = {
                name: list(_pieces(client, blocks[name], edges[name], rows)) for name in blocks if name != "X"
            }
            holdings.setdefault(address, []).append(part | {"X": block, "rows": rows})
    return holdings


def locate(client: Client, sets: list[Columns]) -> list[PartitionsByWorker]:
    """Computes each set, and lists its rows by the worker that has them in X. Empty partitions drop out."""
    sets = [columns | {"X": check_table(columns["X"])} for columns in sets]
    for columns in sets:
        _check_pairing(columns)
    blocks = _compute(client, sets)
    # The chunks that a collection declares may be unknown, or wrong.
    count_futures = [
        {name: client.map(_count_rows, each, pure=False) for name, each in found.items()} for found in blocks
    ]
    wait_for_futures(
        client, [future for found in count_futures for each in found.values() for future in each]
    )
    counts = client.gather(count_futures)
    return [
        _locate(client, found, {name: np.cumsum([0, *sizes]) for name, sizes in counted.items()})
        for found, counted in zip(blocks, counts, strict=True)
    ]


def without_rows(part: Part) -> Part:
    """What a worker that has none of a set needs to know of it: the columns and their types."""
    nothing = np.arange(0)  # not a slice, which would be a view that keeps the whole block alive
    pieces = {name: [take(part[name][0], nothing)] for name in companions_of(part)}
    return pieces | {"X": take(part["X"], nothing), "rows": range(0)}


def companions_of(part: Part) -> list[str]:
    return [name for name in part if name not in ("X", "rows")]


def concatenate_partitions(parts: list[Part], name: str) -> Array:
    """One of the companions, for all of these rows."""
    arrays = [read_vector(piece, name, piece.shape[0]) for part in parts for piece in part[name]]
    if len(arrays) == 1:
        return arrays[0]
    return get_array_module(arrays[0]).concatenate(arrays)


def runs_of(parts: list[Part]) -> tuple[np.ndarray, np.ndarray]:
    """The first row and the length of each run of consecutive rows."""
    starts, sizes = [np.arange(0)], [np.arange(0)]
    for rows in (part["rows"] for part in parts if len(part["rows"])):
        if isinstance(rows, range):
            starts.append(np.array([rows.start]))
            sizes.append(np.array([len(rows)]))
        else:
            opening = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
            starts.append(rows[opening])
            sizes.append(np.diff(opening, append=len(rows)))
    return np.concatenate(starts), np.concatenate(sizes)
