"""Each thread's current device, and the devices on which the process has a context."""

import threading

from .errors import INVALID_DEVICE, INVALID_HANDLE, CudaError
from .settings import settings

initialized_devices = set()
_thread_state = threading.local()


def check_device(index):
    if not 0 <= index < settings.devices:
        raise CudaError(INVALID_DEVICE, f"there is no device {index}")


def get_current_device():
    return getattr(_thread_state, "device", 0)


def use_current_device():
    """Creates the current device's context, as the first call that needs one does, and returns its index."""
    initialized_devices.add(get_current_device())
    return get_current_device()


def set_current_device(index):
    """Since CUDA 12, this creates the context too."""
    check_device(index)
    _thread_state.device = index
    use_current_device()


def require_current_device(resource):
    if resource.device != use_current_device():
        raise CudaError(
            INVALID_HANDLE,
            f"a {type(resource).__name__} of device {resource.device} was used on device {get_current_device()}",
        )
