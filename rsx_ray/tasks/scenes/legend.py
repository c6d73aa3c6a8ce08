"""Colours for classes: natural ones for well-known names, and distinct ones for the rest."""

import colorsys
import re
from collections.abc import Sequence

Colour = tuple[int, int, int]

_NATURAL: dict[str, Colour] = {
    "waste|dump|landfill|rubble|debris": (220, 30, 40),
    "water|river|lake|sea|ocean|pond": (40, 110, 200),
    "forest|tree|wood|woodland": (25, 105, 50),
    "vegetation|grass|grassland|meadow|pasture|park|shrub": (105, 180, 80),
    "crop|cropland|farmland|field|agriculture": (215, 205, 90),
    "wetland|marsh|swamp": (80, 170, 165),
    "road|street|asphalt|pavement": (85, 85, 90),
    "building|roof|house|urban|built": (235, 160, 150),
    "soil|bare|barren|sand|ground|cleared": (200, 170, 120),
    "cloud|snow|ice": (245, 245, 250),
    "shadow": (25, 25, 35),
}
_GOLDEN = 0.381966  # hues this far apart never repeat


def colours_for(names: Sequence[str]) -> list[Colour]:
    colours: list[Colour] = []
    spare = 0
    for name in names:
        words = re.findall(r"[a-z]+", name.lower())
        natural = (
            colour
            for pattern, colour in _NATURAL.items()
            if colour not in colours and any(re.fullmatch(f"({pattern})s?", w) for w in words)
        )
        if (colour := next(natural, None)) is None:
            rgb = colorsys.hsv_to_rgb(0.78 + spare * _GOLDEN, 0.7, 0.95 - 0.2 * (spare // 5 % 3))
            colour, spare = (
                (round(255 * rgb[0]), round(255 * rgb[1]), round(255 * rgb[2])),
                spare + 1,
            )
        colours.append(colour)
    return colours
