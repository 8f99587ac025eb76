"""The bearings-only lesson: fusion, the extended Kalman filter, and observability.

States are [N, E] in km, or [N, E, v_N, v_E] in km and km/s. Bearings are clockwise from north.
"""

from engagement.bearings.fusion import Fused, fuse, sigma_needed
from engagement.bearings.tracker import Ellipse, Track, Update, error_ellipse, track, update

__all__ = [
    "Ellipse",
    "Fused",
    "Track",
    "Update",
    "error_ellipse",
    "fuse",
    "sigma_needed",
    "track",
    "update",
]
