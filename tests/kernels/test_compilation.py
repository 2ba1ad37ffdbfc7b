"""Every GPU kernel compiles for each supported generation, and the transpiler rejects what would differ."""

import gc
import importlib
import inspect
import pkgutil
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpugbdt_kernels
from gpugbdt_kernels.growth.cuda import histograms, split_evaluation
from gpugbdt_kernels.growth.cuda.workspace import THREADS
from gpugbdt_kernels.language.intrinsics import uint64
from gpugbdt_kernels.language.structs import Float64s, KernelArgs
from gpugbdt_kernels.objectives import gradient_quantization, losses, metrics, reductions
from gpugbdt_kernels.prediction import links
from gpugbdt_kernels.prediction.cuda import quantized_traversal
from gpugbdt_kernels.prediction.traversal import LEAVES, VALUES, VECTORS
from gpugbdt_kernels.shap.cuda import kernel as shap_kernel
from gpugbdt_kernels.shap.quadrature import MAX_POINTS

pytestmark = pytest.mark.gpu

NOT_GPU_KERNEL_MODULES = (
    ".cpu",
    ".classic",
    ".compiler",
    ".command_buffer",
    ".host_math",
    ".batch_checksum",
    ".thread_pool",
)


def all_kernels():
    """Each kernel with its threads, and the blocks that must fit on a multiprocessor."""
    found = set()
    for module in pkgutil.walk_packages(gpugbdt_kernels.__path__, "gpugbdt_kernels."):
        if not any(part in module.name for part in NOT_GPU_KERNEL_MODULES):
            for _, function in inspect.getmembers(importlib.import_module(module.name), inspect.isfunction):
                if list(inspect.signature(function).parameters)[1:] == ["first", "stop"]:
                    found.add(function)
    every_loss = [*losses.CLASSIFICATION.values(), *losses.REGRESSION.values(), losses.SOFTMAX_LOG_LOSS]
    found |= {
        gradient_quantization.quantize_kernel(loss) for loss in [*every_loss, losses.PRECOMPUTED_GRADIENTS]
    }
    found |= {reductions.sum_kernel(loss.value, loss.link == "softmax") for loss in every_loss}
    found |= {reductions.sum_kernel(metrics.converted(losses.SQUARED_ERROR, "log"), False)}
    found |= {links.link_kernel(link) for link in ("log", "logit", "half_logit", "softmax")}
    found |= {
        quantized_traversal.walk_kernel(result, single, single)
        for result in (VALUES, VECTORS, LEAVES)
        for single in (True, False)
    }
    found |= {quantized_traversal.shared_walk_kernel(single, single) for single in (True, False)}
    tables = [
        make(*planes)
        for make in (histograms.build_kernel, split_evaluation.search_kernel)
        for planes in ((2, 2), (3, 2), (3, 3))
    ]
    tours = [
        (shap_kernel.explain_kernel(n_points), 32, shap_kernel.BLOCKS_AT_ONCE)
        for n_points in range(1, MAX_POINTS + 1)
    ]
    return [(kernel, 256, 1) for kernel in found] + [(kernel, THREADS, 2) for kernel in tables] + tours


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_every_kernel_compiles(architecture):
    from cupy.cuda import nvrtc

    from gpugbdt_kernels.compiler.cuda.transpiler import OPTIONS, translate

    kernels = all_kernels()
    source = "\n".join(f"namespace n{i} {{ {translate(*kernel)} }}" for i, kernel in enumerate(kernels))
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    # CuPy adds the first of these, without which NVRTC 13.0 takes a generic lambda for host code.
    options = ["--device-as-default-execution-space", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    try:
        nvrtc.compileProgram(program, [*OPTIONS, *options])
    finally:
        log = nvrtc.getProgramLog(program)
        nvrtc.destroyProgram(program)
        print(log)
    spills = dict(re.findall(r"Function properties for (\w+)\n.* (\d+) bytes spill stores", log))
    assert len(spills) >= len(kernels) > 60
    assert {
        name for name, size in spills.items() if int(size) > 32 and not name.startswith("search")
    } == set()


class Values(KernelArgs):
    values: Float64s


def changes_type(args: Values, first: int, stop: int) -> None:
    total = 0
    total += args.values[0]


def mixes_branches(args: Values, first: int, stop: int) -> None:
    args.values[0] = first if stop else 0.5


def takes_float_minimum(args: Values, first: int, stop: int) -> None:
    args.values[0] = min(args.values[0], 1.0)


def mixes_signs(args: Values, first: int, stop: int) -> None:
    args.values[0] = uint64(first) + 1


def looks_like_an_operand(args: Values, first: int, stop: int) -> None:
    gain1 = args.values[0]
    args.values[0] = gain1 + 1.0


@pytest.mark.parametrize(
    "kernel", [changes_type, mixes_branches, takes_float_minimum, mixes_signs, looks_like_an_operand]
)
def test_code_with_two_meanings_is_refused(kernel):
    from gpugbdt_kernels.compiler.cuda.transpiler import translate

    with pytest.raises((TypeError, SyntaxError), match=r"Numba|operand"):
        translate(kernel, 32)


def test_threads_translate_at_once_while_garbage_is_collected():
    from gpugbdt_kernels.compiler.cuda.transpiler import translate
    from gpugbdt_kernels.growth.expansion import apply_best_splits, enqueue_children, start_trees

    def yield_to_another_thread(phase, details):
        time.sleep(1e-5)

    kernels = [start_trees, apply_best_splits, enqueue_children] * 2
    alone = [translate(kernel, 256) for kernel in kernels]
    gc.callbacks.append(yield_to_another_thread)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(translate, kernels, [256] * len(kernels))) == alone
    finally:
        gc.callbacks.remove(yield_to_another_thread)
