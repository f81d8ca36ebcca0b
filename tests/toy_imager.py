"""An imager in closed form, which shares no code with the simulator: a block of bins that shade each other."""

import numpy as np

import photopeak

BINS = (6, 6, 4)
GRID = [x.ravel() for x in np.meshgrid(np.arange(0, 91, 10.0), np.arange(0, 360, 10.0), indexing="ij")]


def vectors(theta_deg, phi_deg):
    theta, phi = np.radians(theta_deg), np.radians(phi_deg)
    return np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], axis=-1)


def apart_deg(source, theta_deg, phi_deg):
    cosine = vectors(source["theta_deg"], source["phi_deg"]) @ vectors(theta_deg, phi_deg)
    return np.degrees(np.arccos(min(cosine, 1)))


def response(theta_deg, phi_deg, unit=0):
    """Counts per second [..., *BINS]: attenuation along the way out of a ball round the block."""
    rng = np.random.default_rng(unit)
    places = np.moveaxis(np.indices(BINS), 0, -1).reshape(-1, 3) - (np.array(BINS) - 1) / 2
    places = places + rng.normal(0, 0.03, places.shape) + np.cross(rng.normal(0, 0.01, 3), places)
    along = vectors(theta_deg, phi_deg) @ places.T
    path = np.sqrt(along**2 + 4.2**2 - np.sum(places**2, axis=1)) - along
    return (2000 * rng.uniform(0.8, 1.2, len(places)) * np.exp(-0.6 * path)).reshape(*np.shape(theta_deg), *BINS)


def scan(seconds, unit=0, seed=0, angles=GRID, **more):
    expected = (response(*angles, unit).T * seconds).T
    return photopeak.Scan(*angles, seconds, np.random.default_rng([seed, unit]).poisson(expected), **more)


def scattered(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.degrees(np.arccos(rng.uniform(-1, 1, count))), rng.uniform(0, 360, count)


def error(rates, truth, seconds):
    """In units of the noise of a scan of that length."""
    return np.sqrt(np.mean((seconds * (rates - truth)) ** 2 / (seconds * truth + 1)))
