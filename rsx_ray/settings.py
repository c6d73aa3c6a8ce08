"""A dataclass field that a config can check and describe. It needs no pydantic, for bare hosts."""

from dataclasses import field
from typing import Any


def setting(default: Any, description: str, **limits: float) -> Any:
    """`limits` are pydantic's, such as `ge` and `multiple_of`."""
    return field(default=default, metadata={"description": description, **limits})
