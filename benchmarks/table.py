"""One table: each command and its Python call, on a small and a ten times larger input."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks.cases import CASES, PEER_IMPORTS, Call, Inputs
from benchmarks.measure import Cost, median_seconds

RSX = str(Path(sys.executable).with_name("rsx"))
SAMPLE_S = 0.1
HEADER = "Command", "Input", "Command: time, memory", "× peer", "Python: time, memory", "× peer"


def _measured(work: Callable[[], object], *, own_memory: bool) -> Cost:
    """Memory is the resident size of the processes that do the work, added up."""
    me, done, peak = psutil.Process(), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(SAMPLE_S):
            with suppress(psutil.Error):
                family = [me] * own_memory + me.children(recursive=True)
                peak.append(sum(each.memory_info().rss for each in family))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    work()
    done.set()
    return Cost(time.perf_counter() - start, max(peak) / 1e9)


def _in_python(calls: Sequence[Call], folder: Path) -> list[Cost]:
    """In a process of their own, after one call that does the imports."""
    calls[0].python(folder / "warm")
    work = (partial(call.python, folder / str(number)) for number, call in enumerate(calls))
    return [_measured(each, own_memory=True) for each in work]


def _as_command(name: str, call: Call, folder: Path) -> Cost:
    words = [RSX, *name.split(), *call.words(folder)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return _measured(partial(subprocess.run, words, check=True, **quiet), own_memory=False)


def _start_seconds(modules: str) -> float:
    """What a peer takes to start as a program of its own, as our commands must."""
    words = [sys.executable, "-c", f"import {modules}"]
    return median_seconds(partial(subprocess.run, words, check=True), 1)


def rows(data: Path, scratch: Path, names: Sequence[str] = ()) -> Iterator[Sequence[str]]:
    yield HEADER
    yield ["---"] * len(HEADER)
    helps = [_as_command("--help", Call("", print), scratch).seconds for _ in range(5)]
    yield "`--help`", "", f"{sorted(helps)[2]:.2f} s", "", "", ""
    inputs = Inputs(data, scratch / "inputs")
    for name in names or CASES:
        calls, folder = [CASES[name](inputs, times) for times in (1, 10)], scratch / name
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            plain = [call.without_peer() for call in calls]
            in_python = process.submit(_in_python, plain, folder).result()
        start_s = _start_seconds(PEER_IMPORTS[name]) if name in PEER_IMPORTS else 0
        for call, called in zip(calls, in_python, strict=True):
            command = _as_command(name, call, folder / call.size)
            ratios = ["", ""]
            if call.peer:
                peer_s = call.peer()
                ratios = [
                    f"{(peer_s + start_s) / command.seconds:.1f}",
                    f"{peer_s / called.seconds:.1f}",
                ]
            yield f"`{name}`", call.size, str(command), ratios[0], str(called), ratios[1]
