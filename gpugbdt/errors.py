"""Exception types that several packages raise."""


class DeviceError(RuntimeError):
    """The requested GPU cannot be used. The message gives the reason."""


class NoGpuError(DeviceError):
    """The process has no visible GPU, as opposed to one that it cannot use."""
