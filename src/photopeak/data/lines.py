"""Lines of response: one row for each coincidence."""

from typing import ClassVar

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.acquisition import Acquisition
from photopeak.data.cuts import after_cut
from photopeak.data.table import Column, Table, numbered, rows_in

# A time of flight places a decay this far from its line's middle, towards end 2: half of light's way.
MM_PER_TOF_PS = 0.299792458 / 2


class Lines(Table):
    """Continuous endpoints, in the scanner's frame."""

    KIND = "lines"
    COLUMNS: ClassVar = {
        "endpoints": Column((6,), "mm", "x, y and z of one end, then of the other"),
        "energies_kev": Column((2,), "keV", "estimated energy at each end"),
        "sigmas": Column((6,), "mm", "half-widths of the endpoints' 68% intervals"),
        "event_id": Column((), "1", "of the events that were paired"),
        "time_ns": Column((), "ns", "when"),
        "tof_ps": Column((), "ps", "time of flight: the arrival at end 1 minus that at end 2"),
        "tof_sigma_ps": Column((), "ps", "standard deviation of tof_ps"),
        "delayed": Column((), "1", "1 for a coincidence of the delayed window, which samples the randoms"),
        "gantry_deg": Column((), "deg", "how far the modules were turned about z; the endpoints include the turn"),
    }

    def _check_columns(self) -> None:
        super()._check_columns()
        if "endpoints" not in self:
            raise InputError(f"{self.origin} has no endpoints. Add x1_mm, y1_mm, z1_mm, x2_mm, y2_mm, z2_mm.")

    def _acquisition_after(self, keep: Array) -> Acquisition:
        """Dropping delayed lines, or those without ends, costs an image no counts."""
        counts = np.zeros(len(self), bool)
        for start, batch in numbered(self.batches(["endpoints", "delayed"])):
            counts[start : start + rows_in(batch)] = np.isfinite(batch["endpoints"]).all(axis=1) & (
                batch.get("delayed", 0) == 0
            )
        times, energies = (self[name][counts] if name in self else None for name in ("time_ns", "energies_kev"))
        return after_cut(self.acquisition, keep[counts], times, energies)
