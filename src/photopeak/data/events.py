"""Events: one row for each light pattern in one module."""

from dataclasses import replace

from photopeak._core.arrays import Array
from photopeak.data.acquisition import Acquisition
from photopeak.data.cuts import after_cut
from photopeak.data.table import Column, Table

ABSORBED, SCATTERED = 1, 2  # the bits of `event_class`
EVENT_CLASSES = {
    ABSORBED: "photoelectric",
    SCATTERED: "compton_escape",
    ABSORBED | SCATTERED: "compton_absorbed",
}
IN_PHANTOM, BACKGROUND = 1, 2  # the bits of `origin`

IDENTITY = {
    "event_id": Column((), "1", "equal in the rows of one decay or, where events have times, of one coincidence"),
    "module": Column((), "1", "which module, counting from 0"),
    "time_ns": Column((), "ns", "when"),
    "gantry_deg": Column((), "deg", "how far the modules were turned about z"),
}
ESTIMATES = {
    "position": Column((3,), "mm", "estimated first interaction, in the module's frame"),
    "energy_kev": Column((), "keV", "estimated energy"),
    "sigma": Column((3,), "mm", "half-width of the position's 68% interval, along x, y and z"),
    "sigma_95": Column((3,), "mm", "the same of its 95% interval"),
    "compton": Column((), "1", "the estimated chance that the gamma ray scattered in the crystal"),
    "arrival_ps": Column((), "ps", "estimated time at which the gamma ray reached `position`, after `time_ns`"),
    "arrival_sigma_ps": Column((), "ps", "half-width of that time's 68% interval"),
}
TRUTH = {
    "first_position": Column((3,), "mm", "true first interaction, Rayleigh aside, in the module's frame"),
    "second_position": Column((3,), "mm", "true second interaction, or NaN"),
    "deposit_kev": Column((), "keV", "energy that the gamma ray left in the module's crystal"),
    "event_class": Column((), "1", "1 photoelectric; 2 Compton, escaped; 3 Compton, absorbed; 0 neither"),
}
TRUE_TIMES = {
    "first_time_ps": Column((), "ps", "true time of the first interaction, after `time_ns`"),
    "partner_first_time_ps": Column((), "ps", "the same of the other gamma ray in a ring"),
}


class Events(Table):
    """Light, estimated positions and truth, each where known.

    If both gamma rays of a pair light one crystal, their light is summed in one row, and the `partner_`
    columns hold the truth of the one that left less energy.
    """

    KIND = "events"
    COLUMNS = (
        IDENTITY
        | {"light": Column(None, "photons", "per channel: photons, or with SiPM noise the charge in photoelectrons")}
        | {"stamps_ps": Column(None, "ps", "per channel: when it triggered, after `time_ns`; NaN if it did not")}
        | ESTIMATES
        | TRUTH
        | TRUE_TIMES
        | {f"partner_{name}": column for name, column in TRUTH.items()}
        | {
            "centroid": Column((3,), "mm", "true energy-weighted mean position of all deposits"),
            "origin": Column((), "1", "1 if a photon scattered in the phantom first; 2 for the crystal's Lu-176"),
            "block": Column((), "1", "which trigger block of a pixel array"),
            "decay_id": Column((), "1", "the decay that opened the gate; a random coincidence has two"),
            "piled_kev": Column((), "keV", "what later decays added within the gate"),
        }
        | {"fates": Column(None, "photons", "where the light went, in the order of the budget")}
    )

    def _acquisition_after(self, keep: Array) -> Acquisition:
        """Only of a cut on time is it known how many lines it costs. Other rows may or may not have made one."""
        after = after_cut(self.acquisition, keep, self.read(slice(None), ["time_ns"]).get("time_ns"), None)
        return after if after.kept_share == self.acquisition.kept_share else replace(after, kept_share=None)
