"""Streams, events and graph capture.

Work runs at once, unless a capture is recording it. With --lazy it is queued until something waits for it.
"""

import collections
import functools
import threading
from dataclasses import dataclass, field

from . import contexts, errors, report
from .errors import CudaError
from .settings import settings

RELAXED = 2  # the capture mode that CuPy uses by default
MAX_QUEUED = 4096


@dataclass(eq=False)
class Stream:
    blocking: bool = True
    priority: int = 0
    capture: "Capture | None" = None
    queue: collections.deque = field(default_factory=collections.deque)
    started: int = 0  # how much work has left the queue
    device: int = field(default_factory=contexts.use_current_device)
    is_legacy: bool = False


@dataclass(eq=False)
class Event:
    timed: bool = True
    time: float | None = None
    capture: "Capture | None" = None
    after: frozenset = frozenset()
    reach: object = None  # runs the work that was queued before the event


@dataclass(eq=False)
class Capture:
    origin: Stream
    mode: int
    work: list = field(default_factory=list)
    after: dict = field(default_factory=dict)  # stream -> the recorded work that it comes after
    broken_by: str | None = None

    def refuse(self, code, action):
        self.broken_by = self.broken_by or action
        raise CudaError(code, f"{action} is not permitted while a stream is capturing")


_legacy_streams = [Stream(device=index, is_legacy=True) for index in range(settings.devices)]
_thread_state = threading.local()
captures = []
busy = {}  # the streams with queued work, in the order in which they got it


def get_legacy_stream():
    return _legacy_streams[contexts.use_current_device()]


def get_per_thread_stream():
    by_device = vars(_thread_state).setdefault("streams", {})
    return by_device.setdefault(contexts.use_current_device(), Stream())


def _run_until(stream, position):
    while stream.started < position:
        stream.started += 1
        work = stream.queue.popleft()
        if not stream.queue:
            del busy[stream]
        work()


def _mark(stream):
    """A function that runs the work which is queued on this stream now."""
    return functools.partial(_run_until, stream, stream.started + len(stream.queue))


def _append(stream, work):
    stream.queue.append(work)
    busy[stream] = True


def _join_implicitly(stream):
    """The legacy stream and the blocking streams wait for each other."""
    for other in list(busy):
        involves_legacy = other.device == stream.device and (stream.is_legacy or other.is_legacy)
        if other is not stream and involves_legacy and stream.blocking and other.blocking:
            _append(stream, _mark(other))


def when_reached(stream, work):
    _join_implicitly(stream)
    if stream.queue:
        _append(stream, work)
    else:
        work()


def finish(stream):
    _join_implicitly(stream)
    _mark(stream)()


def finish_all():
    while busy:
        _mark(next(reversed(busy)))()  # the latest first, as a consumer that fails to wait would be


def forbid_in_capture(action, unless_relaxed=False):
    for capture in captures:
        if not (unless_relaxed and capture.mode == RELAXED):
            capture.refuse(errors.CAPTURE_UNSUPPORTED, action)


def require_idle(stream, action):
    """For what cannot be recorded. The legacy stream implicitly joins every blocking stream."""
    if stream.capture:
        stream.capture.refuse(errors.CAPTURE_UNSUPPORTED, action)
    for capture in captures:
        if stream.is_legacy and any(s.blocking for s in capture.after):
            capture.refuse(errors.CAPTURE_IMPLICIT, f"{action} on the default stream")


def synchronize(stream, action="synchronising"):
    require_idle(stream, action)
    report.add("host_syncs")
    finish(stream)


def _require_intact(capture):
    if capture.broken_by:
        raise CudaError(errors.CAPTURE_INVALIDATED, f"the capture was invalidated by {capture.broken_by}")


def submit(stream, work):
    if capture := stream.capture:
        _require_intact(capture)
        capture.after[stream].add(len(capture.work))
        capture.work.append(work)
    else:
        require_idle(stream, "work")
        if not settings.lazy:
            return work()
        _join_implicitly(stream)
        _append(stream, work)
        _run_until(stream, stream.started + len(stream.queue) - MAX_QUEUED)


def record(event, stream, stamp):
    when_reached(stream, stamp)
    event.reach = _mark(stream)


def begin_capture(stream, mode):
    if stream.is_legacy or stream.capture:
        code = errors.ILLEGAL_STATE if stream.capture else errors.CAPTURE_UNSUPPORTED
        raise CudaError(code, "cannot capture the default stream, or a stream that is already capturing")
    stream.capture = Capture(stream, mode, after={stream: set()})
    captures.append(stream.capture)


def abandon_capture(stream):
    if (capture := stream.capture) and capture.origin is stream:
        captures.remove(capture)
        for member in capture.after:
            member.capture = None


def end_capture(stream):
    capture = stream.capture
    if not capture or capture.origin is not stream:
        raise CudaError(
            errors.CAPTURE_UNMATCHED if capture else errors.ILLEGAL_STATE,
            "no capture was begun on this stream",
        )
    abandon_capture(stream)
    _require_intact(capture)
    if len(capture.after[stream]) < len(capture.work):
        raise CudaError(
            errors.CAPTURE_UNJOINED, "work on another stream was not joined back before the capture ended"
        )
    return capture.work


def wait(stream, event):
    capture = event.capture if event.capture in captures else None
    if stream.capture and stream.capture is not capture and (capture or event.time is not None):
        stream.capture.refuse(errors.CAPTURE_ISOLATION, "waiting for an event from outside the capture")
    if capture:
        if stream.is_legacy:
            capture.refuse(errors.CAPTURE_IMPLICIT, "joining the default stream")
        stream.capture = capture
        capture.after.setdefault(stream, set()).update(event.after)
    elif event.reach and settings.lazy:
        _append(stream, event.reach)


def require_uncaptured(event):
    if event.capture in captures:
        event.capture.refuse(errors.CAPTURED_EVENT, "waiting on the host for a captured event")
