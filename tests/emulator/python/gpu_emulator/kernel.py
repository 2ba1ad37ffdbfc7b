"""Loaded modules and kernels: linking, launch limits, and the wording of faults."""

import ctypes
import math
import random
import re
import struct

from . import contexts, layout, memory, native, ptx, report
from .errors import INVALID_PTX, INVALID_VALUE, NOT_FOUND, CudaError, Unsupported
from .lower import Program, round_up
from .settings import CHECKS, settings

DEFAULT_SHARED, OPT_IN_SHARED, RESERVED_SHARED = 48 << 10, settings.shared, 1 << 10
SHARED_PER_SM = OPT_IN_SHARED + RESERVED_SHARED
MAX_THREADS, THREADS_PER_SM, BLOCKS_PER_SM = 1024, 2048, 32
MAX_BLOCK, MAX_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)

# In CuPy 14.2, spare threads of this kernel exit ahead of a barrier, and others read their unused cells.
EXCUSED = {"cupy_inclusive_batch_scan_kernel": ("early-exit", "uninit")}

_schedules = random.Random(settings.seed)


def _words(pairs):
    words = [word for pair in pairs for word in pair]
    return (ctypes.c_uint64 * len(words))(*words)


class Module:
    def __init__(self, image):
        if b".version" not in image:
            raise Unsupported("compiled binaries (cubin, fatbin, LTO IR), only PTX")
        self.functions, self.variables = ptx.module(image.decode())
        self.addresses, self.kernels = {}, {}
        self.device = contexts.use_current_device()

    def address(self, variable):
        """Module-level variables get their memory on first use."""
        if variable.name not in self.addresses:
            address = self.addresses[variable.name] = memory.allocate(variable.size, charged=False)
            width = int(variable.type[1:]) // 8
            content = b"".join(
                self._initial(v, variable.type).to_bytes(8, "little")[:width] for v in variable.values
            )
            memory.write(address, content.ljust(variable.size, b"\0"))
        return self.addresses[variable.name]

    def symbol(self, name):
        if name not in self.variables:
            raise CudaError(NOT_FOUND, f"no variable named {name} in the module")
        variable = ptx.variable(self.variables[name])
        return self.address(variable), variable.size

    def _initial(self, text, type):
        if (number := ptx.literal(text, type)) is not None:
            return number
        pointer = re.fullmatch(r"(?:generic\()?([\w$]+)\)?(?:\+(\d+))?", text)
        if not pointer or pointer[1] not in self.variables:
            raise Unsupported(f"the PTX initialiser {text}")
        return self.address(ptx.variable(self.variables[pointer[1]])) + int(pointer[2] or 0)

    def kernel(self, name):
        if name not in self.functions or not self.functions[name].is_kernel:
            raise CudaError(NOT_FOUND, f"no kernel named {name} in the module")
        if name not in self.kernels:
            try:
                self.kernels[name] = Kernel(self, name)
            except CudaError as error:
                raise CudaError(error.code, f"{error} (in kernel {name})") from None
        return self.kernels[name]


class Kernel:
    def __init__(self, module, name):
        function = module.functions[name]
        if "cluster" in function.directives:
            raise Unsupported("thread block clusters")
        self.name, self.program = name, Program(module, function)
        self.device = module.device
        if self.program.static_bytes > DEFAULT_SHARED:
            raise CudaError(
                INVALID_PTX,
                f"{self.program.static_bytes} bytes of static shared memory exceed {DEFAULT_SHARED}",
            )
        bound = re.search(r"\.(?:maxntid|reqntid)([\d,\s]+)", function.directives)
        self.max_threads = math.prod(map(int, bound[1].split(","))) if bound else MAX_THREADS
        self.max_dynamic_bytes = DEFAULT_SHARED - self.program.static_bytes
        self.carveout = -1
        allowed = [*settings.allow, *EXCUSED.get(name, ())]
        self.checks = sum(bit for check, bit in CHECKS.items() if check not in allowed)
        self.constants = _words(self.program.constants.items())
        self.steps = layout.arrange(self.program.steps)
        handlers = native.handlers(step.source for step, _ in self.steps if step.source)
        self.code = (native.Instr * len(self.steps))(
            *(
                native.Instr(
                    handler=handlers.get(step.source),
                    kind=step.kind,
                    target=target,
                    arg=tuple(step.arg),
                    **{"weight": 1, **step.fields},
                )
                for step, target in self.steps
            )
        )

    def blocks_per_sm(self, threads, dynamic_bytes):
        """Ignores registers, whose number only ptxas knows."""
        shared = round_up(self.program.static_bytes + dynamic_bytes, 128) + RESERVED_SHARED
        fits = dynamic_bytes <= self.max_dynamic_bytes and threads <= self.max_threads
        return min(BLOCKS_PER_SM, THREADS_PER_SM // round_up(threads, 32), SHARED_PER_SM // shared) * fits

    def bind(self, grid, block, dynamic_bytes, arguments):
        """Checks a launch, copies its arguments, and returns a function that performs it."""
        contexts.require_current_device(self)
        for what, size, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
            if not all(1 <= n <= limit for n, limit in zip(size, limits)):
                raise CudaError(
                    INVALID_VALUE, f"kernel {self.name}: {what} {size} is not within (1, 1, 1) to {limits}"
                )
        if math.prod(block) > self.max_threads:
            raise CudaError(
                INVALID_VALUE, f"kernel {self.name}: block {block} has more than {self.max_threads} threads"
            )
        if dynamic_bytes > self.max_dynamic_bytes:
            raise CudaError(
                INVALID_VALUE,
                f"kernel {self.name}: {dynamic_bytes} bytes of dynamic shared memory exceed "
                f"its max_dynamic_shared_size_bytes of {self.max_dynamic_bytes}",
            )
        params = ctypes.create_string_buffer(self.program.param_bytes + 8)
        pointers = ctypes.cast(arguments, ctypes.POINTER(ctypes.c_void_p))
        for i, (offset, size) in enumerate(self.program.params):
            ctypes.memmove(ctypes.addressof(params) + offset, pointers[i], size)
        for (word,) in struct.iter_unpack("Q", params.raw[: len(params) // 8 * 8]) if settings.devices > 1 else ():
            if memory.is_live(word) and memory.get_device_of(word) != self.device:
                raise CudaError(INVALID_VALUE, f"kernel {self.name}: an argument is on another device")
        return lambda: self._run(grid, block, dynamic_bytes, params)

    def _run(self, grid, block, dynamic_bytes, params):
        program, dynamic_start = self.program, round_up(self.program.static_bytes, 128)
        shared, pinned = (
            _words([(dynamic_start, dynamic_bytes), *program.shared.values()]),
            _words(list(memory.pinned.items())),
        )
        launch = native.Launch(
            *map(ctypes.addressof, (self.code, self.constants, shared, pinned, params)),
            n_constants=len(self.constants) // 2,
            n_shared=len(shared) // 2,
            n_pinned=len(pinned) // 2,
            n_registers=len(program.registers),
            param_bytes=program.param_bytes,
            local_bytes=round_up(program.local_bytes, 16),
            shared_bytes=round_up(dynamic_start + dynamic_bytes, 16),
            dynamic_bytes=dynamic_bytes,
            granule_bits=program.granule.bit_length() - 1,
            max_resident=settings.sms
            * self.blocks_per_sm(math.prod(block), min(dynamic_bytes, self.max_dynamic_bytes)),
            checks=self.checks,
            seed=_schedules.getrandbits(64),
            timeout=settings.timeout,
            grid=grid,
            block=block,
        )
        if code := native.engine().run_grid(ctypes.byref(launch)):
            message = self._describe(launch, params.raw)
            report.fault(message)
            raise CudaError(code, message)
        report.launch(
            self.name, math.prod(grid), math.prod(block), dict(zip(native.COUNTERS[1:], launch.counters[1:]))
        )

    def _describe(self, launch, params):
        t, (x, y, _) = launch.fault_thread, launch.block
        where = f"kernel {self.name}, block {tuple(launch.fault_block)}, thread {(t % x, t // x % y, t // x // y)}"
        if launch.fault_address:
            where += f", address {launch.fault_address:#x}"
        if memory.is_device(launch.fault_address):
            for i, (offset, size) in enumerate(self.program.params):
                (pointer,) = struct.unpack_from("Q", params, offset)
                if size >= 8 and memory.region_index(pointer) == memory.region_index(launch.fault_address):
                    where += f", argument {i}"
        return f"{launch.fault_text.decode()} [{where}, at `{self.steps[launch.fault_pc][0].text}`]"
