"""What a PETSIRD header says of its crystals: their places, their efficiencies, and their time-of-flight bins."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak.data.lines import MM_PER_TOF_PS
from photopeak.formats.base.extras import needs_package

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def moved(matrices: Array, points: Array) -> Array:
    return (matrices[..., :3] @ points[..., None])[..., 0] + matrices[..., 3]


class ModuleType:
    def __init__(self, modules: Any, edges: Any) -> None:
        elements = modules.object.detecting_elements
        middle = np.mean([corner.c for corner in elements.object.shape.corners], axis=0)
        self._centres = moved(np.array([move.matrix for move in elements.transforms]), middle)
        self._placements = np.array([move.matrix for move in modules.transforms])
        self.energies = (edges.edges[1:] + edges.edges[:-1]) / 2
        self.shape = len(self._placements), len(self._centres), len(self.energies)  # of its detection bins

    def ends(self, bins: Array) -> tuple[Array, Array]:
        module, element, energy = np.unravel_index(bins, self.shape)
        return moved(self._placements[module], self._centres[element]), self.energies[energy]

    @property
    def centres(self) -> Array:
        """[module * element, 3]"""
        return moved(self._placements[:, None], self._centres).reshape(-1, 3)


def module_types(scanner: Any) -> list[ModuleType]:
    return list(map(ModuleType, scanner.scanner_geometry.replicated_modules, scanner.event_energy_bin_edges))


def tof_bins(scanner: Any) -> dict[tuple[int, int], Array]:
    """For each pair of module types that has several bins: [bin, 2], each one's `tof_ps` and `tof_sigma_ps`.

    The format's resolution is that before binning, so the bin's own spread is added. One of 0 is not known.
    """
    bins = {}
    for a, row in enumerate(scanner.tof_bin_edges):
        for b, edges in enumerate(np.asarray(part.edges, float) for part in row):
            if len(edges) > 2:
                is_stated = a < len(scanner.tof_resolution) and scanner.tof_resolution[a][b] > 0
                sigma = scanner.tof_resolution[a][b] / FWHM_PER_SIGMA if is_stated else math.nan
                in_mm = (edges[1:] + edges[:-1]) / 2, np.sqrt(sigma**2 + np.diff(edges) ** 2 / 12)
                bins[a, b] = (np.column_stack(in_mm) / MM_PER_TOF_PS).astype(np.float32)
    return bins


def has_efficiencies(scanner: Any) -> bool:
    """Other than 1."""
    given = scanner.detection_efficiencies
    has_tables = any(len(tables) for row in given.module_pair_efficiencies_vectors for tables in row)
    return has_tables or any(np.any(np.asarray(part) != 1) for part in given.detection_bin_efficiencies)


class Efficiencies(NamedTuple):
    """Crystals are counted through all module types. Their energy bins are averaged."""

    centres: Array  # [crystal, 3] in mm
    own: Array
    of_pairs: Callable[[Array, Array], Array] | None
    is_calibrated: bool


def read_efficiencies(path: Path) -> Efficiencies:
    petsird = needs_package("petsird", "petsird", path)
    with reading(path, "a PETSIRD header"), path.open("rb") as file:
        scanner = petsird.BinaryPETSIRDReader(file).read_header().scanner
        types, given = module_types(scanner), scanner.detection_efficiencies
        own = []
        for k, kind in enumerate(types):
            listed = given.detection_bin_efficiencies[k] if given.detection_bin_efficiencies else []
            values = _checked(listed, math.prod(kind.shape), path) if len(listed) else np.ones(kind.shape)
            own.append(values.reshape(-1, kind.shape[2]).mean(axis=1))
        pairs = _PairTables(types, given, path)
    centres, is_calibrated = np.concatenate([kind.centres for kind in types]), given.calibration_factor not in (0, 1)
    if not np.concatenate(own).any():
        raise InputError(f"{path}: all its detection efficiencies are 0. Mend them, or give --normalisation.")
    return Efficiencies(centres, np.concatenate(own), pairs if pairs.tables else None, is_calibrated)


def _checked(listed: Any, size: int, path: Path) -> Array:
    values = np.asarray(listed, np.float32)
    if values.size != size or not np.all(np.isfinite(values) & (values >= 0)):
        raise InputError(
            f"{path}: a list of its detection efficiencies must hold {size:,} values, finite and not negative. Mend "
            "it, or give --normalisation."
        )
    return values


class _PairTables:
    """For each pair of types: which table serves two modules, and the tables [table, element, element]."""

    def __init__(self, types: list[ModuleType], given: Any, path: Path) -> None:
        self._types, self._starts = types, np.cumsum([0] + [kind.shape[0] * kind.shape[1] for kind in types])
        self.tables: dict[tuple[int, int], tuple[Array, Array]] = {}
        for a, row in enumerate(given.module_pair_efficiencies_vectors):
            for b, listed in enumerate(row):
                if not len(listed):
                    continue
                shape = *types[a].shape[1:], *types[b].shape[1:]
                tables = [_checked(t.values, math.prod(shape), path).reshape(shape).mean(axis=(1, 3)) for t in listed]
                groups = np.full((types[a].shape[0], types[b].shape[0]), -1)
                for module, numbers in enumerate(given.module_pair_sgidlut[a][b]):
                    groups[module, : len(numbers)] = numbers
                if groups.max() >= len(tables):
                    raise InputError(f"{path}: it has no table of efficiencies for SGID {groups.max()}. Mend it.")
                # Modules that are not in coincidence have a negative number, and get this last table of zeros.
                self.tables[a, b] = np.maximum(groups, -1), np.stack([*tables, 0 * tables[0]])

    def __call__(self, first: Array, second: Array) -> Array:
        crystals = np.stack([np.maximum(first, second), np.minimum(first, second)])  # the format's order
        kinds, factors = np.searchsorted(self._starts, crystals, "right") - 1, np.ones(len(first), np.float32)
        for (a, b), (groups, tables) in self.tables.items():
            rows = (kinds[0] == a) & (kinds[1] == b)
            module_a, element_a = np.divmod(crystals[0, rows] - self._starts[a], self._types[a].shape[1])
            module_b, element_b = np.divmod(crystals[1, rows] - self._starts[b], self._types[b].shape[1])
            factors[rows] = tables[groups[module_a, module_b], element_a, element_b]
        return factors
