"""One time frame of lines, and what every method needs to know of it first.

Images here hold decays per mm3, as far as geometry and attenuation tell. `Frame.acceptance` is the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Grid, Image
from photopeak.data.lines import MM_PER_TOF_PS
from photopeak.reconstruction.operators.projector import Block, LineProjector
from photopeak.reconstruction.pet.field import resample, share_inside, smoothed, view_box, widened
from photopeak.reconstruction.pet.list_mode_data import ListModeData
from photopeak.reconstruction.pet.osem import active_voxels, osem, share_walked
from photopeak.reconstruction.pet.penalised import PenalisedOsem
from photopeak.reconstruction.pet.scatter_times import ScatterTimes
from photopeak.reconstruction.pet.sensitivity import LineFunction
from photopeak.reconstruction.pet.system_model import SystemModel
from photopeak.reconstruction.pet.time_of_flight import randoms_reach_mm

_COARSE_LINES, _COARSE_UPDATES, _COARSE_SUBSET_LINES = 600_000, 24, 15_000
_COARSE_SMOOTHING_VOXELS, _BACKGROUND_SMOOTHING_VOXELS = 0.5, 1.5
_AIR_START = 1e-3  # of the level in matter
_FIRST_EVENTS = 80_000, 600_000  # the least and the most that are simulated
_MOST_EVENTS = 6_000_000  # for the scatter itself
_RATE_ROUNDS, _RATE_TOLERANCE, _RATE_POWERS = 8, 0.012, (0.3, 2.0)


class Decay(NamedTuple):
    """Of the source, during a frame."""

    remaining: float = 1.0  # its mean activity over that at the start of the acquisition
    crowding: float = 1.0  # the activity that its mean line met, over its mean activity


class Frame:
    """`coarse_image` is a coarse image of the whole field of view.

    Scatter and randoms are kept as the images that their lines would make by themselves, with no attenuation. Those
    are smooth, as their density among the lines is. Projected, and over each line's attenuation, they give that density
    over the line's chance of a true pair, which is just what the additive term needs.
    """

    def __init__(
        self, lines: ListModeData, delayed: ListModeData, model: SystemModel, seconds: float | None, decay: Decay
    ) -> None:
        self.lines, self.model, self.seconds, self._decay = lines, model, seconds, decay
        self.acceptance, self.info = 1.0, dict[str, Any]()
        self._grid, self._sensitivity = model.coarse_grid, model.coarse_sensitivity
        self._scatter, self._randoms = np.zeros((2, *self._grid.shape), np.float32)
        self._scatter_times: ScatterTimes | None = None
        self._randoms_reach_mm, self._has_delayed = math.inf, bool(len(delayed))
        self.coarse_image = Image(self._plain_image(lines, self._sensitivity), self._grid)
        if len(delayed):
            self._randoms = self._image_of_strays(delayed, model.sensitivity(self._grid, attenuated=False))
            self.info["random_share"] = share = len(delayed) / max(len(lines), 1)
            if lines.timed:
                self._randoms_reach_mm = randoms_reach_mm(lines.sample(_COARSE_LINES), share)
        self._rate_factor, has_scatter = 1.0, bool(model.mu and model.scatter)
        if self.coarse_image.values.any() and model.scanner.detector and (seconds or has_scatter):
            events = int(np.clip(4 * len(lines), *_FIRST_EVENTS))
            subject = self.coarse_image.values * self.active
            if has_scatter and subject[model.coarse_matter].sum() > subject.sum() / 2:
                subject *= model.coarse_matter  # what the air seems to hold is still mostly scatter
            events_per_line = events / self._simulate(subject, events, _RATE_ROUNDS)
            if has_scatter:
                self._settle_scatter(events, int(np.clip(events_per_line * len(lines), events, _MOST_EVENTS)))
        if len(lines) and (self._scatter.any() or self._randoms.any()):
            self._take_out_strays()

    @property
    def active(self) -> Array:
        """Which of the coarse image's voxels hold the subject."""
        return active_voxels(self.coarse_image.values, self._sensitivity)

    def elsewhere(self, share_inside: Array | float) -> LineFunction:
        """The line integrals of all that gives lines, but for that share of each of the coarse image's voxels."""
        projector, outside = (
            LineProjector(self._grid, self.model.threads),
            self.coarse_image.values * (1 - share_inside),
        )
        return lambda endpoints: self._additive(projector, Block.of(endpoints), outside)

    def set_additive(self, grid: Grid) -> None:
        """Give each line what an image on this grid does not explain."""
        outside = self.coarse_image.values * (1 - share_inside(self._grid, grid.box))
        projector = self.model.projector(self._grid, self.lines)
        for block in self.lines.blocks:
            block.additive[:] = self._additive(projector, block, outside)

    @property
    def smooth_coarse_image(self) -> Image:
        return Image(smoothed(self.coarse_image.values, self._sensitivity, _COARSE_SMOOTHING_VOXELS), self._grid)

    def surroundings(self, inner: Grid, grid: Grid) -> Array:
        """The coarse image outside `inner`, on `grid`. Nothing is smoothed across the border, to be counted twice."""
        share = 1 - share_inside(self._grid, inner.box)
        values = smoothed(self.coarse_image.values, self._sensitivity * share, _COARSE_SMOOTHING_VOXELS)
        total, weight = (resample(Image(x, self._grid), grid) for x in (values * share, share))
        return np.divide(total, weight, out=np.zeros_like(total), where=weight > 1e-4)

    def in_units(self, image: Array, grid: Grid) -> Array:
        """Bq/ml if the duration is known, and else decays in each voxel, were every pair that interacts detected."""
        scale = 1000 / self.seconds / self.acceptance if self.seconds else grid.voxel_mm3
        image *= np.float32(scale / self._decay.remaining)
        return image

    def _additive(self, projector: LineProjector, block: Block, outside: Array | None = None) -> Array:
        """Of each line: its scatter, its randoms, and what the activity `outside` the image gives it."""

        def along(image: Array | None, lines: Block) -> Array:
            if image is None or not image.any():
                return np.zeros(len(lines.psfs), np.float32)
            return projector.forward(image, [lines])[0]

        if len(block.tof):
            reach_mm = np.where(block.tof[:, 1] > 0, np.float32(self._randoms_reach_mm), np.float32(1))
            scatter = along(self._scatter, block.untimed)
            strays = along(self._randoms, block.untimed) / reach_mm
            strays += scatter * self._scatter_times.density(block) if self._scatter_times else scatter
        else:
            strays = along(self._scatter + self._randoms, block)
        if strays.any():
            strays /= np.maximum(self.model.attenuation_factor(block.endpoints), np.float32(1e-9))
        return strays + along(outside, block)

    def _coarse_sample(self, lines: ListModeData, sensitivity: Array) -> tuple[LineProjector, Block, Array, int]:
        """A projector, enough of the lines for a coarse image, their sensitivity, and their number of subsets."""
        sample = lines.sample(_COARSE_LINES)
        walked = len(sample.endpoints) * share_walked(self._grid, lines.tof_sigma_mm)
        subsets = int(np.clip(walked // _COARSE_SUBSET_LINES, 1, _COARSE_UPDATES // 2))
        scaled = sensitivity * np.float32(len(sample.endpoints) / len(lines))
        return self.model.projector(self._grid, lines), sample, scaled, subsets

    def _plain_image(self, lines: ListModeData, sensitivity: Array) -> Array:
        """Coarse, and with every line taken as true."""
        if not len(lines):
            return np.zeros(self._grid.shape, np.float32)
        projector, sample, scaled, subsets = self._coarse_sample(lines, sensitivity)
        start = np.full(self._grid.shape, len(lines) / sensitivity.sum(), np.float32)
        return osem(projector, [sample], scaled, start, _COARSE_UPDATES, subsets)

    def _settle_scatter(self, events: int, last_events: int) -> None:
        """Simulate twice more, from images without the scatter. Only the last round needs many events.

        Where an image is too high, too much scatter is simulated, and the next image is too low: by up to half as
        much, if most lines are scatter. A mean of two images that counts the later one twice cancels that swing.
        """

        def next_source() -> Array:
            self._take_out_strays()
            # A faint region of the subject is not active, but it scatters too.
            return self.coarse_image.values * (self.active | self.model.coarse_matter)

        earlier = next_source()
        self._simulate(earlier, events, 1)
        self._simulate((earlier + 2 * next_source()) / 3, last_events, 1)

    def _take_out_strays(self) -> None:
        """Make the coarse image again, of the lines that are neither scatter nor randoms.

        An image cannot be negative, so wherever it is free to follow the strays' noise it counts them as activity. The
        prior keeps it from that in the subject. The air starts nearly empty, and fills only where lines ask for it.
        """
        projector, sample, scaled, subsets = self._coarse_sample(self.lines, self._sensitivity)
        blocks = [sample._replace(additive=self._additive(projector, sample))]
        start = np.where(self.model.coarse_matter, np.float32(1), np.float32(_AIR_START))
        start *= len(self.lines) / np.vdot(start, self._sensitivity)
        start = osem(projector, blocks, scaled, start, _COARSE_UPDATES // 3, subsets)
        image = PenalisedOsem(projector, blocks, scaled, subsets, start).refine(_COARSE_UPDATES)
        self.coarse_image = Image(image, self._grid)

    def _image_of_strays(self, lines: ListModeData, sensitivity: Array) -> Array:
        image = self._plain_image(lines, sensitivity)
        smooth = smoothed(image, sensitivity, _BACKGROUND_SMOOTHING_VOXELS)
        # Tukey's twicing gives back what the smoothing took off the peak, where the subject is.
        return smooth + np.maximum(smoothed(image - smooth, sensitivity, _BACKGROUND_SMOOTHING_VOXELS), -smooth)

    def _simulate(self, activity: Array, events: int, rounds: int) -> int:
        """Find the acceptance, the scatter and the randoms. Returns how many lines were simulated."""
        model, view = self.model, self.model.scanner.view
        assert model.scanner.detector is not None and model.simulate is not None
        subject = Image(activity, self._grid)
        geometric = model.sensitivity(self._grid, normalised=False)
        per_decay = float(np.vdot(subject.values, geometric) / subject.values.sum() / self._grid.voxel_mm3)
        # The simulator's crystals are all alike, and would have counted so many lines.
        lines = len(self.lines) * float(np.vdot(subject.values, geometric) / np.vdot(subject.values, self._sensitivity))
        # Randoms and dead time follow the rate at which the lines came, which decay makes higher than the mean.
        seconds = self.seconds / self._decay.crowding if self.seconds and model.has_dead_time else None
        activity_bq = self._rate_factor * lines / per_decay / seconds if seconds else None
        before = step = 0.0
        for _ in range(rounds):
            simulated = model.simulate(subject, activity_bq, events, model.scatter and self.lines.timed > 0)
            trues, scattered, randoms = kinds = [ListModeData.of(view, endpoints) for endpoints in simulated[1:4]]
            if not len(trues):
                raise InputError(
                    f"threshold_kev: {model.scanner.detector.name} would see no pair above {model.window.low_kev:g} "
                    "keV at this rate. Check the threshold, the energy window and the duration."
                )
            weight = lines / sum(map(len, kinds))
            if not (seconds and activity_bq):
                break
            # The rate of lines goes as some power of the activity, which dead time lowers and randoms raise.
            shortfall = np.log(weight * simulated.decays / seconds / activity_bq)
            if abs(shortfall) < _RATE_TOLERANCE:
                break
            power = np.clip((before - shortfall) / step, *_RATE_POWERS) if step else 1.0
            before, step = shortfall, shortfall / power
            activity_bq *= float(np.exp(step))
            self._rate_factor *= float(np.exp(step))
        # Attenuation is taken out line by line: at the subject's edge it changes too fast for the coarse voxels.
        bare = model.sensitivity(self._grid, normalised=False, attenuated=False)
        pairs = sum(np.sum(1 / model.attenuation_factor(block.endpoints), dtype=float) for block in trues.blocks)
        expected = np.vdot(subject.values, bare) / subject.values.sum() / self._grid.voxel_mm3
        self.acceptance = float(pairs / (simulated.decays * expected))
        if model.scatter:
            self._scatter = np.float32(weight) * self._image_of_strays(scattered, bare)
            if simulated.scattered_offsets_mm is not None:
                self._scatter_times = ScatterTimes(simulated.scattered, simulated.scattered_offsets_mm, model)
            self.info["scatter_share"] = weight * len(scattered) / lines
        if seconds and not self._has_delayed:
            self._randoms = np.float32(weight) * self._image_of_strays(randoms, bare)
            self._randoms_reach_mm = (
                2000 * model.scanner.detector.description.acquisition.coincidence_ns * MM_PER_TOF_PS
            )
            self.info["random_share"] = weight * len(randoms) / lines
        return sum(map(len, kinds))


def subject_voxels(frames: list[Frame]) -> Array:
    """Of the coarse image's grid. A frame with few lines finds no subject, and would ask for the whole field."""
    most = max(len(frame.lines) for frame in frames)
    return np.any([frame.active for frame in frames if len(frame.lines) > most / 20], axis=0)


def subject_box(frames: list[Frame]) -> Array:
    voxels, model = np.argwhere(subject_voxels(frames)), frames[0].model
    centres = model.coarse_grid.origin_mm + model.coarse_grid.voxel_mm * [voxels.min(axis=0), voxels.max(axis=0)]
    return np.clip(widened(centres, 0.6 * model.coarse_grid.voxel_mm), *view_box(model.scanner.view))
