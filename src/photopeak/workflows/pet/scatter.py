"""What geometry cannot tell, from simulating a rough image: scatter, randoms, and the pairs that are lost."""

from functools import partial

import numpy as np

from photopeak._core.arrays import Array
from photopeak.data.image import Image
from photopeak.data.table import concatenate
from photopeak.data.true_lines import RANDOM, SCATTERED, TRUE, true_lines
from photopeak.detector.isotopes import ISOTOPES, POSITRONS
from photopeak.detector.model import Detector
from photopeak.detector.sources import Voxels
from photopeak.reconstruction.operators.projector import line_integrals
from photopeak.reconstruction.pet.energy import EnergyWindow
from photopeak.reconstruction.pet.system_model import ScatterSimulation
from photopeak.simulation.chunks import stream_events
from photopeak.simulation.gamma.pair_flight import Births
from photopeak.simulation.gamma.positron_range import positron_distances
from photopeak.simulation.simulator import Simulator
from photopeak.simulation.sources.compiling import compile_source
from photopeak.workflows.pet.maps import WATER_PER_MM

_NEAR_VOXELS = 2.0  # of the rough image: a line that misses by less is only blurred
_SEED = 511_511_511  # not one that a user would give `simulate`


def simulate_scatter(
    detector: Detector,
    mu: Image | None,
    isotope: str | None,
    window: EnergyWindow,
    threads: int | None,
    activity: Image,
    activity_bq: float | None,
    events: int,
    timed: bool,
) -> ScatterSimulation:
    """Lines between true interactions. With an `activity_bq`, dead time and randoms come in."""
    # A rough image would spill positrons out of a small phantom, so plain pairs stand in where they can.
    is_pure = isotope is not None and len(ISOTOPES[isotope].emissions) == 1
    pairs_per_decay = POSITRONS[isotope].chance if isotope and is_pure else 1.0
    images = {"activity": activity} | ({"density": _clear_of_crystals(mu, detector)} if mu else {})
    source = Voxels.model_validate(
        {
            "kind": "voxels",
            "activity_file": "activity",
            "density_file": "density" if mu else None,
            "isotope": None if is_pure else isotope,
            "activity_bq": activity_bq and float(np.clip(activity_bq * pairs_per_decay, 1e-3, 1e12)),
        }
    )
    simulator = Simulator(detector, source, images, "none", _SEED)
    found = concatenate(list(stream_events(simulator, events, threads, chunk_primaries=1 << 16)))
    decay_ids = found.get("decay_id", found["event_id"])
    decays = (decay_ids[-1] + 1) / pairs_per_decay
    if activity_bq and simulator.decays_per_s:  # which counts the crystals' own decays too
        decays *= activity_bq * pairs_per_decay / simulator.decays_per_s

    lines, kinds = true_lines(found, detector, 0, partial(window.accepts, random=np.random.default_rng(_SEED)))
    endpoints, numbers = lines["endpoints"], lines["event_id"]
    # A third gamma ray, or one that lights two modules, makes a line that misses its decay as scatter does.
    compiled, reach_mm = compile_source(detector, source, images), _NEAR_VOXELS * activity.grid.voxel_mm[0]
    if source.isotope:
        reach_mm += np.quantile(positron_distances(source.isotope), 0.99)
    kinds[(kinds == TRUE) & (Births.of(compiled, _SEED, numbers).misses_mm(endpoints) > reach_mm)] = SCATTERED
    found_lines = ScatterSimulation(float(decays), *(endpoints[kinds == kind] for kind in (TRUE, SCATTERED, RANDOM)))
    if not timed:
        return found_lines

    def thickness_mm(rays: Array) -> Array:
        return line_integrals(mu.values, mu.grid, rays, threads) / WATER_PER_MM if mu else np.zeros(len(rays))

    births = Births.of(compiled, _SEED, numbers[kinds == SCATTERED])
    return found_lines._replace(scattered_offsets_mm=births.tof_offsets_mm(found_lines.scattered, thickness_mm))


def _clear_of_crystals(mu: Image, detector: Detector) -> Image:
    """As the density of water that attenuates alike."""
    view, (x, y, _) = detector.field_of_view, mu.grid.axes
    assert view is not None
    is_clear = np.hypot(x[:, None], y) < view.radius_mm - mu.grid.voxel_mm.max()
    return Image(mu.values * is_clear[..., None] / np.float32(WATER_PER_MM), mu.grid)
