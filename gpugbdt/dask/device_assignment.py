"""Gives each worker of a fit its device, all of one kind."""

import socket
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..collective.communicator import Communicator
from ..collective.nccl import has_nccl
from ..devices import DeviceError, open_gpu
from ..devices.selection import describe_unusable_gpu, parse_gpu_index


@dataclass
class GpuInventory:
    """What one worker can use."""

    gpus: dict[int, Any] = field(default_factory=dict)  # by its own numbers, what identifies each anywhere
    machine: str = ""
    nccl: bool = False


@dataclass
class DeviceAssignment:
    gpu: int | None = None
    nccl: bool = False
    gpu_failure: str | None = None  # why "auto" cannot use a GPU that is present


def _list_gpus(number: int | None) -> GpuInventory:
    """Lists the GPUs without opening any, since a process that opens one takes some of its memory."""
    try:
        from cupy.cuda import runtime

        numbers = range(runtime.getDeviceCount()) if number is None else [number]
        properties = {each: runtime.getDeviceProperties(each) for each in numbers}
    except (ImportError, RuntimeError):
        return GpuInventory()
    gpus = {each: (known["uuid"][:16], known["pciBusID"]) for each, known in properties.items()}
    # NCCL takes the slices of a Multi-Instance GPU for one GPU.
    sliced = any(b"MIG" in known["name"] for known in properties.values())
    return GpuInventory(gpus, socket.gethostname(), not sliced and has_nccl())


def assign_gpus(offers: list[GpuInventory]) -> list[int]:
    """Each worker takes the first of its least used GPUs. Those with the fewest choose first."""
    users: Counter[Any] = Counter()
    chosen = [0] * len(offers)
    for rank in sorted(range(len(offers)), key=lambda rank: len(offers[rank].gpus)):
        gpus = offers[rank].gpus
        chosen[rank] = min((users[gpu], number) for number, gpu in gpus.items())[1]
        users[gpus[chosen[rank]]] += 1
    return chosen


def can_use_nccl(offers: list[GpuInventory], chosen: list[int], encrypted: bool) -> bool:
    """NCCL refuses two ranks on one GPU, and would send in the clear between machines."""
    gpus = {offer.gpus[number] for offer, number in zip(offers, chosen, strict=True)}
    exposed = encrypted and len({offer.machine for offer in offers}) > 1
    return 1 < len(offers) == len(gpus) and all(offer.nccl for offer in offers) and not exposed


def choose_devices(
    group: Communicator, wanted: str, data_gpu: int | None, encrypted: bool
) -> DeviceAssignment:
    """With "auto", the GPUs if every worker has one that works, and otherwise the CPUs."""
    if wanted == "cpu":
        return DeviceAssignment()
    number = parse_gpu_index(wanted, data_gpu)
    offers = group.gather(_list_gpus(number))
    chosen = assign_gpus(offers) if all(offer.gpus for offer in offers) else None
    works = chosen is not None
    failure = None
    if chosen or not offers[group.rank].gpus:  # without one, opening gives the reason
        try:
            with open_gpu(chosen[group.rank] if chosen else number):
                pass
        except DeviceError as error:
            if wanted != "auto":
                raise
            works = False
            failure = describe_unusable_gpu(error)
    working_flags, failures = zip(*group.gather((works, failure)), strict=True)
    if chosen is None or not all(working_flags):
        return DeviceAssignment(gpu_failure=next(filter(None, failures), None))
    return DeviceAssignment(chosen[group.rank], can_use_nccl(offers, chosen, encrypted))
