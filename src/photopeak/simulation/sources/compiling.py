"""From a source's description to its emitters, its phantom and its rate."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Image
from photopeak.detector.isotopes import GAMMA, LU_176, PAIR, POSITRON, Emission
from photopeak.detector.model import Detector
from photopeak.detector.sources import ANNIHILATION_KEV, Background, Source, Voxels, emits_singly, source_emissions
from photopeak.simulation.base.lookup import densities_at
from photopeak.simulation.base.matter import Matter, compile_matter
from photopeak.simulation.base.volumes import compile_volumes
from photopeak.simulation.sources.decays import compile_emissions, lutetium_bq_per_mm3
from photopeak.simulation.sources.emitters import EMITTER, SITE, Emitters
from photopeak.simulation.sources.regions import Region, crystal_region, source_regions, source_volumes

_ACTIVITY_BESIDE_BACKGROUND_BQ = 1e6


class CompiledSource(NamedTuple):
    emitters: Emitters
    matter: Matter
    decays_per_s: float | None  # None where events have no times
    makes_pairs: bool
    most_kev: float  # that one decay can leave


def compile_source(detector: Detector, source: Source, images: Mapping[str, Image]) -> CompiledSource:
    """`images` holds the files that a source of voxels names."""
    activity, density = None, None
    if isinstance(source, Voxels):
        activity = images[source.activity_file]
        density = (images[source.density_file], source.material) if source.density_file else None
    volumes = source_volumes(detector, source)
    matter = compile_matter(detector, volumes, density)
    _refuse_phantom_in_crystal(detector, matter)
    if source.first_module_only:
        matter = matter._replace(modules=matter.modules[:1])

    regions, emissions = source_regions(detector, source, activity), source_emissions(source)
    covers = compile_volumes([v for v in volumes if v.concentration is not None], list(detector.description.materials))
    decays, chances = [emissions], [1.0]
    if emits_singly(source):
        # A chosen direction is one photon's, so each line makes a decay of its own.
        decays = [[Emission(GAMMA, ANNIHILATION_KEV if e.kind == POSITRON else e.kev, 1.0)] for e in emissions]
        chances = [e.chance * (2 if e.kind == POSITRON else 1) for e in emissions]
    parts = [
        (region._replace(weights=np.multiply(region.weights, chance)), k, d)
        for k, region in enumerate(regions)
        for d, chance in enumerate(chances)
    ]

    rate, background = source.activity_bq, _background_bq(detector, source, len(matter.modules))
    if background:
        rate = background + (0.0 if isinstance(source, Background) else rate or _ACTIVITY_BESIDE_BACKGROUND_BQ)
        parts.append((crystal_region(detector), len(covers), len(decays)))
        decays.append(LU_176.emissions)

    bounds = np.cumsum([0, *map(len, decays)])
    emitters, sites = np.zeros(len(parts), EMITTER), []
    for e, (region, place, d) in enumerate(parts):
        aim = region.spread, region.direction, region.across, region.half_angle, (1, math.cos(region.half_angle))
        emitters[e] = region.shape, region.half_edges, *aim, source.first_module_only, place + 1, bounds[d : d + 2]
        sites.append(_sites(region, e))
    joined, every = np.concatenate(sites), [emission for decay in decays for emission in decay]
    weights = joined["cumulative"][: len(joined) - bool(background)]
    weights[:] = weights.cumsum() / (weights.sum() or 1)
    compiled = Emitters(joined, emitters, compile_emissions(every), covers, background / rate if rate else 0.0)
    makes_pairs = bool(regions) and any(emission.kind in (PAIR, POSITRON) for emission in every)
    most = max(sum(e.kev + {PAIR: e.kev, POSITRON: 1022}.get(e.kind, 0) for e in decay) for decay in decays)
    return CompiledSource(compiled, matter, rate, makes_pairs, most)


def _sites(region: Region, emitter: int) -> Array:
    sites = np.zeros(len(region.centres), SITE)
    sites["cumulative"], sites["centre"], sites["emitter"] = region.weights, region.centres, emitter
    return sites


def _background_bq(detector: Detector, source: Source, modules: int) -> float:
    description = detector.description
    if not (description.acquisition.background or isinstance(source, Background)):
        return 0.0
    if not (per_mm3 := lutetium_bq_per_mm3(description.scintillator)):
        raise InputError(
            f"{detector.origin}: {description.crystal.material} holds no lutetium, and only Lu-176 is modelled "
            "as a background. Turn acquisition.background off, and use another source."
        )
    return per_mm3 * detector.solid.sample_crystal(200_000 // len(detector.solid.cells) + 5000)[2] * modules


def _refuse_phantom_in_crystal(detector: Detector, matter: Matter) -> None:
    if not len(matter.phantom):
        return
    solid = detector.solid
    local = solid.to_local(points := solid.sample_crystal(300)[0], np.zeros(len(points), int))
    points = detector.placement.copies((solid.centre + local @ solid.frames).reshape(-1, 3)).reshape(-1, 3)
    densities = np.zeros(len(points))
    densities_at(matter.phantom, matter.density, points, densities)
    if densities.max() > 0.01:  # the air in a voxel image may reach in
        raise InputError(
            f"source: the phantom reaches into a crystal of {detector.origin}, at "
            f"({', '.join(f'{x:.1f}' for x in points[densities.argmax()])}) mm. Make it smaller, or move it."
        )
