"""China's obfuscated datums, which lie some hundreds of metres from WGS 84."""

import math

import numba
import numpy as np

_RADIUS_M, _ECCENTRICITY_2 = 6378245.0, 0.00669342162296594323  # Krasovsky 1940
CHINA = (72.004, 0.8293, 137.8347, 55.8271)  # outside this box GCJ-02 is WGS 84
_BAIDU = math.pi * 3000 / 180


def to_wgs84(lon: np.ndarray, lat: np.ndarray, datum: str) -> tuple[np.ndarray, np.ndarray]:
    return (lon, lat) if datum == "wgs84" else _to_wgs84(lon, lat, datum == "bd09")


@numba.njit(cache=True, nogil=True)
def _to_wgs84(lon: np.ndarray, lat: np.ndarray, baidu: bool) -> tuple[np.ndarray, np.ndarray]:
    lon, lat = lon.copy(), lat.copy()
    for fix in range(len(lon)):
        x, y = lon[fix], lat[fix]
        if baidu:
            x, y = x - 0.0065, y - 0.006
            radius = math.hypot(x, y) - 2e-5 * math.sin(y * _BAIDU)
            angle = math.atan2(y, x) - 3e-6 * math.cos(x * _BAIDU)
            x, y = radius * math.cos(angle), radius * math.sin(angle)
        east = north = 0.0
        if CHINA[0] <= x <= CHINA[2] and CHINA[1] <= y <= CHINA[3]:
            for _ in range(2):  # the offset changes slowly: two rounds invert it to 3 cm
                east, north = _gcj02_offset(x - east, y - north)
        lon[fix], lat[fix] = x - east, y - north
    return lon, lat


@numba.njit(inline="always")
def _gcj02_offset(lon: float, lat: float) -> tuple[float, float]:
    """GCJ-02 minus WGS 84, in degrees."""
    x, y = lon - 105, lat - 35
    u, v = x * math.pi, y * math.pi
    ripple = 20 * (math.sin(6 * u) + math.sin(2 * u))
    waves_x = 20 * math.sin(u) + 40 * math.sin(u / 3) + 150 * math.sin(u / 12)
    waves_y = 20 * math.sin(v) + 40 * math.sin(v / 3) + 160 * math.sin(v / 12)
    east_m = 300 + x + 2 * y + 0.1 * (x * x + x * y + math.sqrt(abs(x)))
    north_m = -100 + 2 * x + 3 * y + 0.2 * (y * y + x * y / 2 + math.sqrt(abs(x)))
    east_m += (ripple + waves_x + 300 * math.sin(u / 30)) * 2 / 3
    north_m += (ripple + waves_y + 320 * math.sin(v / 30)) * 2 / 3
    flat = 1 - _ECCENTRICITY_2 * math.sin(math.radians(lat)) ** 2
    parallel_m = _RADIUS_M / math.sqrt(flat) * math.cos(math.radians(lat))
    meridian_m = _RADIUS_M * (1 - _ECCENTRICITY_2) / flat**1.5
    return math.degrees(east_m / parallel_m), math.degrees(north_m / meridian_m)
