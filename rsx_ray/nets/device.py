"""Device selection, numeric precision, and transfers to the device."""

import logging
import warnings

import numpy as np
import torch

from rsx_ray.errors import RsxError, summarize_error

log = logging.getLogger(__name__)

CPU = torch.device("cpu")


def find_cuda_error() -> str | None:
    """Return the reason that torch cannot run a CUDA kernel, or None if it can.

    `torch.cuda.is_available` is not sufficient: it is true for a GPU whose compute capability
    this build of torch has no kernels for.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones((1, 1, 3, 3), device="cuda")
            torch.nn.functional.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError) as error:  # a CPU-only build raises AssertionError
        return summarize_error(error)
    return None


def resolve_device(requested: str, *, expects_gpu: bool = False) -> tuple[torch.device, str | None]:
    """Return the device for `requested` (auto, cpu or cuda), and a notice if auto rejected a GPU.

    `expects_gpu` is true in a worker for which Ray has reserved a GPU.
    """
    if requested == "cpu":
        return CPU, None
    if requested == "auto" and not (expects_gpu or torch.cuda.device_count()):
        return CPU, None
    if (error := find_cuda_error()) is None:
        return torch.device("cuda", torch.cuda.current_device()), None
    if requested == "cuda":
        raise RsxError(
            f"The device is cuda, but torch cannot run a CUDA kernel: {error} "
            "Check the GPU and its driver, or set the device to auto or cpu."
        )
    return CPU, f"Using the CPU, because torch cannot run a kernel on the GPU: {error}"


def select_device(requested: str = "auto") -> torch.device:
    """Return the device for `requested` in this process, and log the notice if there is one."""
    device, notice = resolve_device(requested)
    if notice:
        log.warning(notice)
    return device


def select_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float16 on a GPU and else float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if is_native else torch.float16
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if has_avx512 and torch.cpu._is_avx512_bf16_supported() else torch.float32


def format_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def autocast(device: torch.device) -> torch.autocast:
    dtype = select_dtype(device)
    return torch.autocast(
        device.type, None if dtype == torch.float32 else dtype, dtype.itemsize < 4
    )


def placed[Network: torch.nn.Module](
    network: Network, device: torch.device, dtype: torch.dtype = torch.float32
) -> Network:
    return network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def sent(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """To a GPU through pinned memory, so that the copy need not wait for the work before it."""
    if device.type == "cpu":
        return torch.from_numpy(values) if values.flags.writeable else torch.tensor(values)
    dtype = torch.from_numpy(np.empty(0, values.dtype)).dtype
    pinned = torch.empty(values.shape, dtype=dtype, pin_memory=True)
    pinned.numpy()[...] = values
    return pinned.to(device, non_blocking=True)
