"""What each layer is called and how it looks."""

from dataclasses import dataclass

from rsx_ray.traces.density import MIN_TRIPS


@dataclass(frozen=True)
class Style:
    label: str
    colours: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    """What the legend says of each colour."""
    by: str = ""
    breaks: tuple[float, ...] = ()
    """The values of the column `by` at which the next colour starts."""
    width_px: float = 2
    """Of lines. Outlines are half as wide."""
    fill: float = 0.25


_RAMP = ("#4b3fd6", "#3f6cf0", "#2f9bff", "#45c4ff", "#86e4ff", "#c4f5ff", "#ffffff")
_STEPS = (
    *(f"{MIN_TRIPS * 2**step}" for step in range(len(_RAMP) - 1)),
    f"{MIN_TRIPS * 64}+ vehicles",
)

STYLES = {  # from the bottom up
    "imagery": Style("Imagery"),
    "probability": Style(
        "Probability",
        ("#7b3fe4", "#c23fd9", "#ff5fa8", "#ffc9de"),
        ("0.05", "0.2", "0.5", "over 0.8"),
        breaks=(0.05, 0.2, 0.5, 0.8),
    ),
    "density": Style("Trace density", _RAMP, _STEPS),
    "buildings": Style("Buildings", ("#3ff0d0",), width_px=2.2),
    "roads": Style(
        "Roads by confidence",
        ("#ff6a3d", "#ffab2e", "#ffee58"),
        ("under 0.5", "0.5 to 0.8", "over 0.8"),
        "confidence",
        (0.5, 0.8),
    ),
    "missing_roads": Style("Not in the existing map", ("#ffffff",), width_px=3),
    "waste": Style("Waste sites", ("#b6ff3d",), width_px=4, fill=0.12),
    "invented": Style("Invented", ("#6f8cff",), width_px=3, fill=0.4),
    "missed": Style("Missed", ("#ff2d8e",), width_px=3, fill=0.4),
    "overpasses": Style("Overpasses", ("#ffffff",)),
}


def bgra(colour: str, alpha: float = 1) -> tuple[int, ...]:
    """Premultiplied."""
    return tuple(round(value * alpha) for value in (*bytes.fromhex(colour[1:])[::-1], 255))
