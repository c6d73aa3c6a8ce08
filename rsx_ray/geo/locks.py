"""A lock on an output, for local disks, shared disks and S3, that a killed job does not keep.

Each contender writes a file of its own and then lists the others, so the lock needs no atomic
operation of the filesystem. The holder rewrites its file as a heartbeat.
"""

import logging
import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from rsx_ray.errors import RsxError, StorageUnavailableError
from rsx_ray.geo import storage

log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_S = 5
EXPIRY_S = 30
MAX_ATTEMPTS = 4
BACKOFF_S = 0.1
_held_tokens: set[str] = set()


def _get_host_id() -> str:
    """Return an id that processes share only if they see the same process ids."""
    namespace = Path("/proc/self/ns/pid")
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    identity = (namespace.stat().st_ino, boot_id.read_text()) if namespace.exists() else ()
    return storage.digest(socket.gethostname(), *identity)


class OutputLock:
    """Excludes jobs that lock the same `scope` in `directory`. `output_path` is for messages."""

    def __init__(self, directory: str, scope: str, output_path: str) -> None:
        self._directory = directory
        self._output_path = output_path
        self._prefix = f".rsx-lock-{scope}-"
        process = f"{os.getpid()}-{_get_start_time(os.getpid())}"
        self._token = f"{_get_host_id()}-{process}-{uuid.uuid4().hex[:8]}"
        self._path = f"{directory}/{self._prefix}{self._token}"
        self._has_waited = False
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._send_heartbeats, daemon=True)

    def acquire(self) -> None:
        """Take the lock, or raise `RsxError` if a live job holds it."""
        _held_tokens.add(self._token)
        self._heartbeat.start()
        try:
            for attempt in range(MAX_ATTEMPTS):
                if self._try_acquire():
                    return
                # Jobs that start together see each other, and all step back.
                storage.remove(self._path)
                time.sleep(random.uniform(0, BACKOFF_S * (attempt + 1)))
            raise RsxError(
                f"{self._output_path}: another job is writing to this output. "
                "Wait for it to end, or choose another output."
            )
        except BaseException:
            self.release()
            raise

    def _try_acquire(self) -> bool:
        try:
            self._write_heartbeat()
        except RsxError as error:
            message = str(error).replace(self._path, self._directory)
            raise type(error)(f"Cannot write to {message}") from error
        for name in storage.names_in(self._directory):
            token = name.removeprefix(self._prefix)
            if token not in (name, self._token):
                if self._is_alive(token):
                    return False
                storage.remove(f"{self._directory}/{name}")
        return True

    def verify(self) -> None:
        """Raise `RsxError` if another job has taken the lock, after missing its heartbeats."""
        if not storage.exists(self._path):
            raise RsxError(f"{self._output_path}: another job took over this output. Run again.")

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        _held_tokens.discard(self._token)
        self._remove_file()

    def _remove_file(self) -> None:
        """Retry after an outage, since other jobs on this host take a running process for live."""
        try:
            storage.remove(self._path)
        except StorageUnavailableError:
            retry = threading.Timer(HEARTBEAT_INTERVAL_S, self._remove_file)
            retry.daemon = True
            retry.start()
        except RsxError:  # the file could not be written either
            pass

    def _write_heartbeat(self) -> None:
        storage.write_bytes(self._path, uuid.uuid4().hex.encode())

    def _send_heartbeats(self) -> None:
        while not self._released.wait(HEARTBEAT_INTERVAL_S):
            with suppress(RsxError):
                self.verify()
                self._write_heartbeat()

    def _is_alive(self, token: str) -> bool:
        path = f"{self._directory}/{self._prefix}{token}"
        host_id, process_id, start_time, _ = token.split("-")
        if host_id != _get_host_id():
            is_alive = self._wait_for_heartbeat(path)
        elif int(process_id) == os.getpid():
            is_alive = token in _held_tokens
        elif (actual_start_time := _get_start_time(int(process_id))) is None:
            is_alive = False
        else:  # the times differ if the id was reused, but also if the clock was set
            is_alive = actual_start_time == int(start_time) or self._wait_for_heartbeat(path)
        return is_alive

    def _wait_for_heartbeat(self, path: str) -> bool:
        """Return whether the file changes within `EXPIRY_S`. No clocks are compared."""
        start = time.monotonic()
        first_heartbeat = _read_if_present(path)
        if not self._has_waited:
            log.info(
                "%s is locked. Waiting up to %d s for that to expire.", self._output_path, EXPIRY_S
            )
        self._has_waited = True
        while (heartbeat := _read_if_present(path)) and time.monotonic() - start < EXPIRY_S:
            if heartbeat != first_heartbeat:
                return True
            time.sleep(HEARTBEAT_INTERVAL_S / 10)
        return False


def _get_start_time(process_id: int) -> int | None:
    """Return the second at which the process started, or None if it has ended."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(process_id)
        return None if process.status() == psutil.STATUS_ZOMBIE else int(process.create_time())
    return None


def _read_if_present(path: str) -> bytes | None:
    with storage.accessing(path) as filesystem, suppress(FileNotFoundError):
        return filesystem.cat_file(path)
    return None
