"""Slabs and pixels: the pieces into which a reflector cuts a block."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.crystals import Box
from photopeak.detector.model import Detector
from photopeak.positioning.lab.voxels import Voxels

_SOFTNESS, _SCALINGS = np.geomspace(0.5, 0.004, 8), 25


def pieces_across(detector: Detector) -> Array:
    """[2]: how many there are along x and along z."""
    crystal = detector.description.crystal
    return np.array(crystal.pieces[::2] if isinstance(crystal, Box) and crystal.reflector else (1, 1))


def flood_image(detector: Detector, light: Array) -> Array:
    """[event, 2]: the x and z of each pattern's centroid."""
    places = detector.readout.positions[:, ::2].astype(np.float32)
    return light @ places / np.maximum(light.sum(axis=1, keepdims=True), 1e-9)


def piece_cells(detector: Detector, points: Array) -> Array:
    """[point, 2]: the row and the column of each point's piece."""
    hull, pieces = detector.solid.hull[:, ::2], pieces_across(detector)
    shares = (np.nan_to_num(points[:, ::2]) - hull.min(axis=0)) / np.ptp(hull, axis=0)
    return np.clip(shares * pieces, 0, pieces - 1).astype(np.int16)


def voxel_pieces(detector: Detector, voxels: Voxels) -> Array:
    """[voxel of each axis]: the number of its piece."""
    middles = np.stack(np.meshgrid(*map(voxels.centres, range(3)), indexing="ij"), axis=-1).reshape(-1, 3)
    return np.ravel_multi_index(tuple(piece_cells(detector, middles).T), pieces_across(detector)).reshape(voxels.shape)


def fair_handicaps(scores: Array, shares: Array) -> Array:
    """What to add to each piece's `scores` [event, piece], so that it is the best one for its share of the events.

    This is optimal transport, by Sinkhorn's scaling while the softness falls. It puts a flood's spots in their
    right order even where the scores come from a wrong description.
    """
    wanted, handicaps = len(scores) * (shares + 1) / np.sum(shares + 1), np.zeros(len(shares))
    for softness in scores.std() * _SOFTNESS:
        fair, factors = scores + handicaps, np.ones(len(shares))
        weights = np.exp((fair - fair.max(axis=1, keepdims=True)) / softness) + 1e-30
        for _ in range(_SCALINGS):
            factors = wanted / ((1 / (weights @ factors)) @ weights)
        handicaps += softness * np.log(factors)
    return handicaps
