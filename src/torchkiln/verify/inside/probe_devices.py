"""Probes that need a GPU."""

from __future__ import annotations

from collections.abc import Callable

import torch
from probe_runtime import train
from probe_support import NotRun, Settings, Wrong, require

# An operation on a square matrix that torch hands to each library. Several are loaded only at their first use.
_CUDA_LIBRARIES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "cuBLAS": lambda matrix: matrix @ matrix,
    "cuBLASLt": lambda matrix: torch.nn.functional.linear(matrix, matrix, matrix[0]),
    "cuFFT": lambda matrix: torch.fft.irfft(torch.fft.rfft(matrix)),
    "cuSOLVER": lambda matrix: torch.matmul(*torch.linalg.qr(matrix)),
    "cuSPARSE": lambda matrix: matrix.to_sparse_csr() @ matrix,
}


def _need(device: str, settings: Settings) -> None:
    backend = torch.backends.mps if device == "mps" else torch.backends.cuda
    available = torch.backends.mps.is_available() if device == "mps" else torch.cuda.is_available()
    if not available:
        reason = f"no {device} device is visible" if backend.is_built() else f"the build has no {device}"
        require(settings["device"] != device, f"{reason}, and one is required")
        raise NotRun(reason)


def _agrees_with_cpu(device: str) -> None:
    torch.manual_seed(0)
    values = torch.randn(64, 64)
    there = values.to(device)
    result = (there @ there).tanh().sum(0).cpu()
    torch.testing.assert_close(result, (values @ values).tanh().sum(0), atol=1e-2, rtol=1e-2)


def kernel(settings: Settings) -> str:
    _need("cuda", settings)
    _agrees_with_cpu("cuda")
    return f"{torch.cuda.get_device_name()}: {train('cuda')}"


def libraries(settings: Settings) -> str:
    _need("cuda", settings)
    torch.backends.cuda.preferred_linalg_library("cusolver")
    return check_libraries("cuda")


def check_libraries(device: str) -> str:
    """The right answers need no library, since a build may have no FFT or LAPACK on the CPU."""
    torch.manual_seed(0)
    matrix = torch.randn(64, 64)
    square = (matrix[:, :, None] * matrix).sum(1)
    right = {"cuBLAS": square, "cuBLASLt": (matrix[:, None] * matrix).sum(2) + matrix[0], "cuSPARSE": square}
    for name, operation in _CUDA_LIBRARIES.items():
        try:
            result = operation(matrix.to(device)).cpu()
            torch.testing.assert_close(result, right.get(name, matrix), atol=5e-2, rtol=1e-2)
        except (RuntimeError, AssertionError) as problem:
            raise Wrong(f"{name}: {problem}") from problem
    return ", ".join(_CUDA_LIBRARIES)


def cudnn(settings: Settings) -> str:
    _need("cuda", settings)
    if not torch.backends.cudnn.is_available():
        raise NotRun("the build has no cuDNN")
    torch.manual_seed(0)
    image, weight = torch.randn(2, 8, 16, 16), torch.randn(8, 8, 3, 3)
    # Called by name, it cannot fall back to torch's own kernels. The flags: benchmark, deterministic, TF32.
    result = torch.cudnn_convolution(image.cuda(), weight.cuda(), (0, 0), (1, 1), (1, 1), 1, False, False, False)
    torch.testing.assert_close(result.cpu(), torch.conv2d(image, weight), atol=1e-3, rtol=1e-3)
    return f"cuDNN {torch.backends.cudnn.version()}"


def attention(settings: Settings) -> str:
    """Each fused kernel is made the only choice, so none can hand its work to another."""
    _need("cuda", settings)
    if not hasattr(torch.nn, "attention") or not hasattr(torch.backends.cuda, "is_flash_attention_available"):
        raise NotRun("this torch is too old to say which attention kernels it has")
    backends, torch_has = torch.nn.attention.SDPBackend, torch.backends.cuda
    torch.manual_seed(0)
    inputs = [torch.randn(2, 4, 160, 64, device="cuda").half().requires_grad_() for _ in range(3)]
    asked = torch_has.SDPAParams(*inputs, None, 0.0, True, False)
    kernels = {
        "flash": (backends.FLASH_ATTENTION, torch_has.can_use_flash_attention(asked), "USE_FLASH_ATTENTION"),
        "memory-efficient": (
            backends.EFFICIENT_ATTENTION,
            torch_has.can_use_efficient_attention(asked),
            "USE_MEM_EFF_ATTENTION",
        ),
    }
    right, tried = _plain_attention(inputs), []
    for name, (backend, is_usable, option) in kernels.items():
        if not is_usable:
            is_for_this_gpu = name != "flash" or torch.cuda.get_device_capability() >= (8, 0)
            require(not (settings["features"].get(option) and is_for_this_gpu), f"{name} attention cannot be used")
            continue
        with torch.nn.attention.sdpa_kernel(backend):
            output = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        found = (output, *torch.autograd.grad(output.square().sum(), inputs))
        try:
            torch.testing.assert_close([one.cpu().double() for one in found], list(right), atol=3e-2, rtol=2e-2)
        except AssertionError as problem:
            raise Wrong(f"{name} attention: {problem}") from problem
        tried.append(name)
    if not tried:
        raise NotRun("the build has no fused attention for this GPU")
    return f"{' and '.join(tried)} attention, with gradients"


def _plain_attention(inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Return the causal formula's output and gradients, from the CPU in double precision."""
    query, key, value = (one.detach().cpu().double().requires_grad_() for one in inputs)
    scores = query @ key.transpose(-1, -2) / query.shape[-1] ** 0.5
    later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    output = scores.masked_fill(later, float("-inf")).softmax(-1) @ value
    return (output.detach(), *torch.autograd.grad(output.square().sum(), (query, key, value)))


def nvrtc(settings: Settings) -> str:
    _need("cuda", settings)
    code = "template <typename T> T thrice_plus_one(T value) { return 3 * value + 1; }"
    result = torch.cuda.jiterator._create_jit_fn(code)(torch.arange(3.0, device="cuda"))
    require(result.tolist() == [1, 4, 7], f"the kernel gave {result}")
    return "compiled at run time and ran"


def profile(settings: Settings) -> str:
    _need("cuda", settings)
    if settings["cupti"] == "off":
        raise NotRun("CUPTI is off in this build")
    # An installed wheel has no build.json beside it, but one on a base names that base in its description.
    description = torch.__config__.show()
    if "CPU libraries of " in description and "-DLIBKINETO_NOCUPTI" in description:
        raise NotRun("this build has the CPU libraries of a base without CUPTI")
    kinds = torch.profiler.ProfilerActivity
    # Without CUPTI, torch would fall back to timing with CUDA events.
    require(kinds.CUDA in torch.profiler.supported_activities(), "the profiler has no CUDA activity")
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profiler:
        _agrees_with_cpu("cuda")
        torch.cuda.synchronize()
    events = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    require(events, "the profile holds no CUDA event")
    return f"{len(events)} CUDA events"


def mps(settings: Settings) -> str:
    _need("mps", settings)
    try:
        torch.ones(1, device="mps")
    except RuntimeError as problem:  # Virtual machines offer a device that has no memory.
        require(settings["device"] != "mps", f"MPS cannot allocate, and it is required: {problem}")
        raise NotRun(f"MPS is listed, but cannot allocate: {problem}") from None
    _agrees_with_cpu("mps")
    return train("mps")
