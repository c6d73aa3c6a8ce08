"""Random views of a stored tile: where the crop lies, and how its colours change."""

from dataclasses import dataclass

import cv2
import numpy as np

from rsx_ray.settings import setting

UNKNOWN = 255  # in a target mask: no imagery or no label here, so no loss
OCCLUDER_PX = 22  # half the side of the square that holds a patch
LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class Augment:
    rotate: bool = setting(True, "Turn by any angle, and mirror.")
    zoom: float = setting(1.25, "Largest zoom, in or out.", ge=1, le=2)
    colour: float = setting(1.0, "Strength of tone, tint and saturation changes.", ge=0)
    grey_share: float = setting(0.05, "Share of crops made grey.", ge=0, le=1)
    sharpness: float = setting(1.0, "Strength of blurring and sharpening.", ge=0, le=1)
    occlusion: float = setting(
        0.0,
        "Patches of other ground laid over a crop's roads, on average.",
        ge=0,
        le=20,
    )
    hue_share: float = setting(0.0, "Share of crops given any hue.", ge=0, le=1)


def random_view(
    centre: np.ndarray, size_px: int, augment: Augment, rng: np.random.Generator
) -> np.ndarray:
    """The 2×3 matrix from a tile's pixel indices to those of a crop around `centre`."""
    linear = np.eye(2) * augment.zoom ** rng.uniform(-1, 1)
    if augment.rotate:
        angle = rng.uniform(0, 2 * np.pi)
        cos, sin = np.cos(angle), np.sin(angle)
        linear = linear @ np.array([[cos, -sin], [sin, cos]]) * (rng.choice((-1, 1)), 1)
    return np.column_stack([linear, (size_px - 1) / 2 - linear @ centre])


def recolour(rgb: np.ndarray, augment: Augment, rng: np.random.Generator) -> np.ndarray:
    """The picture as another sensor, season or stretch might show it."""
    if augment.sharpness:
        blurred = cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.7, 1.3))
        amount = augment.sharpness * rng.uniform(-1, 1)
        rgb = cv2.addWeighted(rgb, 1 + amount, blurred, -amount, 0)

    def spread(shared: float, per_band: float) -> np.ndarray:
        return augment.colour * (rng.normal(0, shared) + rng.normal(0, per_band, 3))

    tones = np.linspace(0, 1, 256)[:, None] ** np.exp(spread(0.2, 0.04))
    tones = tones * np.exp(spread(0.15, 0.04)) + spread(0.04, 0.015)
    rgb = cv2.LUT(rgb, np.rint(tones.clip(0, 1) * 255).astype(np.uint8)[None])
    grey = rng.random() < augment.grey_share
    saturation = 0 if grey else np.exp(augment.colour * rng.normal(0, 0.3))
    hues = np.eye(3)
    if augment.hue_share and rng.random() < augment.hue_share:
        hues = cv2.Rodrigues(np.full(3, rng.uniform(-np.pi, np.pi) / 3**0.5))[0]  # about grey
    return cv2.transform(rgb, saturation * hues + (1 - saturation) * LUMA)


def occlude(rgb: np.ndarray, mask: np.ndarray, augment: Augment, rng: np.random.Generator) -> None:
    """Cover stretches of road with dark ground from elsewhere in the picture, as trees would."""
    count, pad = rng.poisson(augment.occlusion), OCCLUDER_PX
    inner = np.s_[pad:-pad, pad:-pad]
    clear = cv2.dilate(mask, np.ones((pad + 1, pad + 1), np.uint8))[inner] == 0
    targets, sources = np.flatnonzero(mask[inner] == 1), np.flatnonzero(clear)
    for _ in range(count if len(targets) and len(sources) else 0):
        places = rng.choice(targets), *rng.choice(sources, 3)
        target, *patches = (
            rgb[row : row + 2 * pad, col : col + 2 * pad]
            for row, col in (divmod(place, clear.shape[1]) for place in places)
        )
        cover = np.zeros((2 * pad, 2 * pad), np.float32)
        for centre in rng.normal(pad, pad / 5, (rng.integers(1, 6), 2)).astype(int).tolist():
            cv2.circle(cover, centre, int(rng.integers(pad // 5, pad // 2)), 1, cv2.FILLED)
        cover = cv2.blur(cover, (3, 3))[..., None] * rng.uniform(0.8, 1)
        target[:] = target * (1 - cover) + min(patches, key=np.mean) * cover
