"""The part of the documented CUDA runtime and driver API that CuPy calls.

A function's annotations give its C parameter types; a parameter without one is an address, a
handle or a size. Functions that are not here fail with "not supported".
"""

import ctypes
import itertools
import time
from ctypes import c_char_p, c_float, c_int, c_uint, c_uint64

from . import contexts, device, errors, kernel, memory, native, report, streams
from .errors import CudaError, Unsupported
from .settings import settings

FIRST_CONTEXT = 1  # the handle of device 0's context
HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFER_DIRECTION = range(5)

_objects = {}
_default_streams = {0: streams.get_legacy_stream, 1: streams.get_legacy_stream, 2: streams.get_per_thread_stream}
_handles = itertools.count(0x1000, 16)


def _put(address, value, ctype=c_uint64):
    ctype.from_address(address).value = value


def _new(out, thing):
    handle = next(_handles)
    _objects[handle] = thing
    _put(out, handle)


def _get(handle, kind=streams.Stream):
    if kind is streams.Stream and handle in _default_streams:
        return _default_streams[handle]()
    if not isinstance(_objects.get(handle), kind):
        raise CudaError(errors.INVALID_HANDLE, f"{handle:#x} is not a valid {kind.__name__}")
    return _objects[handle]


find_stream = _get


def _destroy(handle):
    _objects.pop(handle, None)


def _nothing():
    pass


cudaEventDestroy = cudaGraphDestroy = cudaGraphExecDestroy = cuModuleUnload = _destroy
cuGraphDestroy = cuGraphExecDestroy = _destroy
cudaGetLastError = cudaProfilerStart = cudaProfilerStop = cudaGraphUpload = cuCtxSetCurrent = _nothing

# The device


def cudaDriverGetVersion(out):
    from cupy_backends.cuda.api import driver

    _put(out, driver.get_build_version(), c_int)


cudaRuntimeGetVersion = getLocalRuntimeVersion = cudaDriverGetVersion


def cudaGetDeviceCount(out):
    _put(out, settings.devices, c_int)


def cudaGetDevice(out):
    _put(out, contexts.get_current_device(), c_int)


cuCtxGetDevice = cudaGetDevice


def cudaSetDevice(number: c_int):
    contexts.set_current_device(number)


def cuDevicePrimaryCtxGetState(number: c_int, flags, is_active):
    contexts.check_device(number)
    _put(flags, 0, c_uint)
    _put(is_active, number in contexts.initialized_devices, c_int)


def cudaDeviceCanAccessPeer(out, number: c_int, peer: c_int):
    _put(out, 0, c_int)


def cuCtxGetCurrent(out):
    _put(out, FIRST_CONTEXT + contexts.get_current_device())


def cuStreamGetCtx(stream, out):
    _put(out, FIRST_CONTEXT + _get(stream).device)


def cudaDeviceGetAttribute(out, attribute: c_int, number: c_int):
    contexts.check_device(number)
    _put(out, device.attribute(attribute), c_int)


def cudaGetDeviceProperties(out, number: c_int):
    contexts.check_device(number)
    device.write_properties(out)


def cudaDeviceGetPCIBusId(out, length: c_int, number: c_int):
    contexts.check_device(number)
    text = b"0000:00:00.0"[: length - 1] + b"\0"
    ctypes.memmove(out, text, len(text))


def cudaDeviceSynchronize():
    streams.forbid_in_capture("synchronising the device")
    report.add("host_syncs")
    streams.finish_all()


# Memory


def cudaMemGetInfo(free, total):
    _put(free, settings.memory - memory.used[contexts.use_current_device()])
    _put(total, settings.memory)


def cudaMalloc(out, size):
    streams.forbid_in_capture("cudaMalloc", unless_relaxed=True)
    _put(out, size and memory.allocate(size))
    report.add("device_mallocs")


def cudaFree(address):
    if address:
        streams.forbid_in_capture("cudaFree", unless_relaxed=True)
        streams.finish_all()
        memory.free(address)


def cudaHostAlloc(out, size, flags: c_uint):
    streams.forbid_in_capture("cudaHostAlloc", unless_relaxed=True)
    address = memory.host_allocate(size)
    ctypes.memset(address, native.POISON, size)
    memory.pinned[address] = size
    _put(out, address)


def cudaHostRegister(address, size, flags: c_uint):
    memory.pinned[address] = size


def cudaHostUnregister(address):
    streams.finish_all()
    if memory.pinned.pop(address, None) is None:
        raise CudaError(errors.INVALID_VALUE, f"{address:#x} is not pinned memory")


def cudaFreeHost(address):
    if address:
        cudaHostUnregister(address)
        memory.libc.free(address)


def cudaPointerGetAttributes(out, address):
    kind = 2 if memory.is_device(address) else int(memory.is_pinned(address))
    _put(out, kind, c_int)
    _put(out + 4, memory.get_device_of(address) if kind == 2 else 0 if kind else -2, c_int)
    _put(out + 8, address if kind else 0)
    _put(out + 16, 0 if kind == 2 else address)


def cudaMemcpy2DAsync(target, target_pitch, source, source_pitch, width, height, direction: c_int, stream):
    if not width or not height:
        return
    if width > min(target_pitch, source_pitch):
        raise CudaError(errors.INVALID_PITCH, f"a row of {width} bytes is wider than its pitch")
    for address, pitch, named_device in (
        (source, source_pitch, direction & 2),
        (target, target_pitch, direction & 1),
    ):
        if memory.is_device(address):
            memory.locate(address, pitch * (height - 1) + width)
        wrong_side = direction != INFER_DIRECTION and memory.is_device(address) != bool(named_device)
        if not address or (wrong_side and not memory.is_pinned(address)):
            raise CudaError(
                errors.INVALID_VALUE, f"{address:#x} is not {'device' if named_device else 'host'} memory"
            )

    def work():
        for row in range(height):
            memory.copy(target + row * target_pitch, source + row * source_pitch, width)

    streams.submit(_get(stream), work)
    pageable = not all(memory.is_device(address) or memory.is_pinned(address) for address in (source, target))
    if pageable and not _get(stream).capture:  # the caller may use such memory as soon as this returns
        streams.finish(_get(stream))


def cudaMemcpy2D(target, target_pitch, source, source_pitch, width, height, direction: c_int):
    cudaMemcpy2DAsync(target, target_pitch, source, source_pitch, width, height, direction, 0)
    if not (memory.is_device(target) and memory.is_device(source)):
        streams.synchronize(streams.get_legacy_stream())


def cudaMemcpyAsync(target, source, size, direction: c_int, stream):
    cudaMemcpy2DAsync(target, size, source, size, size, 1, direction, stream)


def cudaMemcpy(target, source, size, direction: c_int):
    cudaMemcpy2D(target, size, source, size, size, 1, direction)


def cudaMemcpyPeerAsync(target, target_device: c_int, source, source_device: c_int, size, stream):
    contexts.check_device(max(target_device, source_device))
    cudaMemcpyAsync(target, source, size, DEVICE_TO_DEVICE, stream)


def cudaMemcpyPeer(target, target_device: c_int, source, source_device: c_int, size):
    cudaMemcpyPeerAsync(target, target_device, source, source_device, size, 0)


def cudaMemsetAsync(address, value: c_int, size, stream):
    if size:
        streams.submit(_get(stream), lambda: memory.fill(address, value, size))


def cudaMemset(address, value: c_int, size):
    cudaMemsetAsync(address, value, size, 0)


# Streams and events


def cudaStreamCreateWithPriority(out, flags: c_uint, priority: c_int):
    _new(out, streams.Stream(blocking=not flags & 1, priority=max(-5, min(priority, 0))))


def cudaStreamCreateWithFlags(out, flags: c_uint):
    cudaStreamCreateWithPriority(out, flags, 0)


def cudaStreamCreate(out):
    cudaStreamCreateWithPriority(out, 0, 0)


def cudaStreamDestroy(stream):
    streams.abandon_capture(_get(stream))
    _destroy(stream)


def cudaStreamGetFlags(stream, out):
    _put(out, not _get(stream).blocking, c_uint)


def cudaStreamGetPriority(stream, out):
    _put(out, _get(stream).priority, c_int)


def cudaStreamSynchronize(stream):
    streams.synchronize(_get(stream))


def cudaStreamQuery(stream):
    streams.require_idle(_get(stream), "querying")
    streams.finish(_get(stream))


def cudaStreamWaitEvent(stream, event, flags: c_uint):
    streams.wait(_get(stream), _get(event, streams.Event))


def cudaLaunchHostFunc(stream, function, data):
    streams.submit(_get(stream), lambda: ctypes.CFUNCTYPE(None, c_uint64)(function)(data))


def cudaStreamAddCallback(stream, function, data, flags: c_uint):
    streams.require_idle(_get(stream), "adding a callback")
    streams.submit(
        _get(stream), lambda: ctypes.CFUNCTYPE(None, c_uint64, c_int, c_uint64)(function)(stream, 0, data)
    )


def cudaEventCreateWithFlags(out, flags: c_uint):
    _new(out, streams.Event(timed=not flags & 2))


def cudaEventCreate(out):
    cudaEventCreateWithFlags(out, 0)


def cudaEventRecord(event, stream):
    event, stream = _get(event, streams.Event), _get(stream)
    event.capture = stream.capture
    if stream.capture:
        event.after, event.time = frozenset(stream.capture.after[stream]), None
    else:
        streams.require_idle(stream, "recording an event")
        event.time = time.perf_counter()
        streams.record(event, stream, lambda: setattr(event, "time", time.perf_counter()))


def cudaEventQuery(event):
    event = _get(event, streams.Event)
    streams.require_uncaptured(event)
    if event.reach:
        event.reach()


def cudaEventSynchronize(event):
    cudaEventQuery(event)
    report.add("host_syncs")


def cudaEventElapsedTime(out, start, end):
    start, end = _get(start, streams.Event), _get(end, streams.Event)
    if not all(event.timed and event.time is not None for event in (start, end)):
        raise CudaError(errors.INVALID_HANDLE, "both events must be recorded, with timing enabled")
    _put(out, (end.time - start.time) * 1000, c_float)


# Graphs


def cudaStreamBeginCapture(stream, mode: c_int):
    streams.begin_capture(_get(stream), mode)


def cudaStreamIsCapturing(stream, out):
    capture = _get(stream).capture
    if _get(stream).is_legacy and any(s.blocking for c in streams.captures for s in c.after):
        raise CudaError(
            errors.CAPTURE_IMPLICIT, "the default stream cannot be used while a blocking stream is capturing"
        )
    _put(out, 0 if not capture else 2 if capture.broken_by else 1, c_int)


def cudaStreamEndCapture(stream, out):
    _new(out, streams.end_capture(_get(stream)))


def cudaGraphInstantiate(out, graph, flags):
    _new(out, tuple(_get(graph, list)))


def cudaGraphLaunch(graph, stream):
    streams.require_idle(_get(stream), "launching a graph")
    nodes = _get(graph, tuple)

    def replay():
        with report.graph_launch():
            for work in nodes:
                work()

    streams.submit(_get(stream), replay)


class _KernelNodeParams(ctypes.Structure):
    """The start of CUDA_KERNEL_NODE_PARAMS, in the order of cuda.h."""

    _fields_ = (
        ("func", c_uint64),
        ("gridDim", c_uint * 3),
        ("blockDim", c_uint * 3),
        ("sharedMemBytes", c_uint),
        ("kernelParams", c_uint64),
    )


def cuGraphCreate(out, flags: c_uint):
    _new(out, [])


def cuGraphAddKernelNode(out, graph, dependencies, dependency_count, parameters):
    """A node's handle is its position from 1. A node that no edge orders after the last one runs first."""
    nodes, node = _get(graph, list), _KernelNodeParams.from_address(parameters)
    work = _get(node.func, kernel.Kernel).bind(
        tuple(node.gridDim), tuple(node.blockDim), node.sharedMemBytes, node.kernelParams
    )
    predecessors = [c_uint64.from_address(dependencies + 8 * i).value for i in range(dependency_count)]
    nodes.insert(len(nodes) if len(nodes) in predecessors else 0, work)
    _put(out, len(nodes))


cuGraphInstantiateWithFlags, cuGraphLaunch = cudaGraphInstantiate, cudaGraphLaunch


# Modules and kernels


def cuModuleLoadData(out, image: c_char_p):
    _new(out, kernel.Module(image))


def cuModuleLoad(out, path: c_char_p):
    try:
        with open(path, "rb") as file:
            cuModuleLoadData(out, file.read().rstrip(b"\0"))
    except OSError as error:
        raise CudaError(errors.FILE_NOT_FOUND, str(error)) from None


def cuModuleGetFunction(out, module, name: c_char_p):
    _new(out, _get(module, kernel.Module).kernel(name.decode()))


def cuModuleGetGlobal(out, size, module, name: c_char_p):
    address, n_bytes = _get(module, kernel.Module).symbol(name.decode())
    _put(out, address)
    if size:
        _put(size, n_bytes)


def cuFuncGetAttribute(out, attribute: c_int, function):
    k = _get(function, kernel.Kernel)
    # Attribute 4, the register count, is known only to ptxas. 0 stands for "unknown".
    values = [
        k.max_threads,
        k.program.static_bytes,
        0,
        k.program.local_bytes,
        0,
        90,
        90,
        0,
        k.max_dynamic_bytes,
        k.carveout,
    ]
    if not 0 <= attribute < len(values):
        raise Unsupported(f"function attribute {attribute}")
    _put(out, values[attribute], c_int)


def cuFuncSetAttribute(function, attribute: c_int, value: c_int):
    k = _get(function, kernel.Kernel)
    if attribute == 8 and 0 <= value <= kernel.OPT_IN_SHARED - k.program.static_bytes:
        k.max_dynamic_bytes = value
    elif attribute == 9 and -1 <= value <= 100:
        k.carveout = value
    else:
        raise CudaError(
            errors.INVALID_VALUE,
            f"kernel {k.name}: attribute {attribute} cannot be {value}"
            f" (a block may have {kernel.OPT_IN_SHARED} bytes of shared memory)",
        )


def cuOccupancyMaxActiveBlocksPerMultiprocessor(out, function, threads: c_int, shared):
    _put(out, _get(function, kernel.Kernel).blocks_per_sm(threads, shared), c_int)


def cuOccupancyMaxPotentialBlockSize(grid, block, function, shared_for_size, shared, limit: c_int):
    if shared_for_size:
        raise Unsupported("a callback for the shared memory size")
    k = _get(function, kernel.Kernel)
    threads = min(limit or k.max_threads, k.max_threads)
    _put(grid, settings.sms * k.blocks_per_sm(threads, shared), c_int)
    _put(block, threads, c_int)


def cuLaunchKernel(
    function,
    gx: c_uint,
    gy: c_uint,
    gz: c_uint,
    bx: c_uint,
    by: c_uint,
    bz: c_uint,
    shared: c_uint,
    stream,
    arguments,
    extra,
):
    if extra:
        raise Unsupported("kernel arguments passed in one buffer")
    contexts.require_current_device(_get(stream))
    streams.submit(
        _get(stream), _get(function, kernel.Kernel).bind((gx, gy, gz), (bx, by, bz), shared, arguments)
    )
