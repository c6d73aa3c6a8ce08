"""The files that a page loads as they come into view, and where on the map they lie."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

Layer = dict[str, Any]
"""A `kind` from `STYLES`, and `levels` of chunks from the finest to the coarsest."""

TYPES = {".jpg": "image/jpeg", ".png": "image/png", ".js": "text/javascript"}
NAME = r"[0-9a-f]{20}\.(?:jpg|png|js)"
MAX_LATITUDE = 85.05


def put(folder: Path, content: bytes, suffix: str) -> str:
    """Store under a name made from the content, so that no page can get another's data."""
    name = hashlib.sha256(content).hexdigest()[:20] + suffix
    with suppress(FileExistsError), (folder / name).open("xb") as file:
        file.write(content)
    return name


def script_json(value: Any) -> str:
    """JSON in which no text can end the script around it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def on_map(lonlat: np.ndarray) -> np.ndarray:
    """In web Mercator, on which the world runs from 0 to 1, eastwards and southwards."""
    north = np.arcsinh(np.tan(np.radians(lonlat[..., 1].clip(-MAX_LATITUDE, MAX_LATITUDE))))
    return np.stack([lonlat[..., 0] / 360, -north / (2 * np.pi)], axis=-1) + 0.5


def listed(xy: np.ndarray) -> list[float]:
    """Places on the map, to a few millimetres."""
    return xy.round(10).ravel().tolist()
