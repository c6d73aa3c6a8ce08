"""Settings for a process that is ours alone: a command, or a Ray worker."""

import ctypes
import platform

# glibc's number for each setting, its environment variable, and our value.
_ALLOCATOR = [
    (-1, "MALLOC_TRIM_THRESHOLD_", 2**31 - 1),
    (-4, "MALLOC_MMAP_MAX_", 0),
    (-8, "MALLOC_ARENA_MAX", 1),  # other threads' arenas map large blocks afresh regardless
]
ALLOCATOR_ENV = {name: str(value) for _, name, value in _ALLOCATOR}
"""The same for a Ray worker yet to start. Once it runs, its threads have arenas already."""


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks.

    By default it returns each feature map to the kernel, and faulting the pages in again for the
    next layer takes a third of a network's time on CPUs.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, _, value in _ALLOCATOR:
            ctypes.CDLL(None).mallopt(setting, value)
