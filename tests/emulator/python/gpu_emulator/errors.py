"""The CUDA errors that the emulator returns. Runtime and driver share these numbers."""

INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NOT_INITIALISED = 3
INVALID_PITCH = 12
INVALID_DEVICE = 101
INVALID_PTX = 218
FILE_NOT_FOUND = 301
INVALID_HANDLE = 400
ILLEGAL_STATE = 401
NOT_FOUND = 500
NOT_SUPPORTED = 801
CAPTURE_UNSUPPORTED = 900
CAPTURE_INVALIDATED = 901
CAPTURE_UNMATCHED = 903
CAPTURE_UNJOINED = 904
CAPTURE_ISOLATION = 905
CAPTURE_IMPLICIT = 906
CAPTURED_EVENT = 907
UNKNOWN = 999

DRIVER_NAMES = {
    1: "INVALID_VALUE",
    2: "OUT_OF_MEMORY",
    3: "NOT_INITIALIZED",
    101: "INVALID_DEVICE",
    218: "INVALID_PTX",
    301: "FILE_NOT_FOUND",
    400: "INVALID_HANDLE",
    401: "ILLEGAL_STATE",
    500: "NOT_FOUND",
    700: "ILLEGAL_ADDRESS",
    702: "LAUNCH_TIMEOUT",
    716: "MISALIGNED_ADDRESS",
    719: "LAUNCH_FAILED",
    801: "NOT_SUPPORTED",
    900: "STREAM_CAPTURE_UNSUPPORTED",
    901: "STREAM_CAPTURE_INVALIDATED",
    903: "STREAM_CAPTURE_UNMATCHED",
    904: "STREAM_CAPTURE_UNJOINED",
    905: "STREAM_CAPTURE_ISOLATION",
    906: "STREAM_CAPTURE_IMPLICIT",
    907: "CAPTURED_EVENT",
}


class CudaError(Exception):
    """Reaches the program as CuPy's CUDARuntimeError or CUDADriverError, with this message."""

    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Unsupported(CudaError):
    def __init__(self, what):
        super().__init__(NOT_SUPPORTED, f"the GPU emulator does not support {what}")
