"""The exceptions that users are meant to see."""

import os
import re

# A password may hold "/" or "@". A colon followed by digits alone is a port.
_USER = re.compile(r"(?<=\w:/)(/?)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@")
_QUERY = re.compile(
    r"\?[^\s'\"]*?(?:sig|token|key|credential|pass|secret|auth)[\w-]*(?:=|%3D)[^\s'\"]*(?<![:,.)])",
    re.IGNORECASE,
)
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "RAY_AUTH_TOKEN")
_SHORTEST_SECRET = 12  # hiding a key such as "test" would garble the paths around it


def redact(text: str) -> str:
    """The text without URLs' passwords and signatures, or the environment's secrets."""
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _QUERY.sub("?***", _USER.sub(r"\1***@", text))


class RsxError(Exception):
    """Bad input or an impossible request. The message names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class StorageUnavailableError(RsxError):
    """An outage. The job's progress is kept, and the same command resumes it."""


class WorkerTimeoutError(RsxError):
    """No worker joined the cluster in time. The job's progress is kept."""


def summarize_error(error: BaseException) -> str:
    """Return the first sentence of the message of `error`."""
    first_line = str(error).strip().partition("\n")[0] or type(error).__name__
    return first_line.partition(". ")[0].rstrip(".") + "."
