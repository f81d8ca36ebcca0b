"""Images from scanners and scans that are not the papers'. benchmarks/pet_accuracy.py is the large version."""

from unittest import mock

import numpy as np
import pytest

import photopeak
from photopeak import Lines, pet_problem
from photopeak.data.acquisition import Acquisition
from photopeak.data.true_lines import true_lines
from photopeak.detector.isotopes import ISOTOPES
from photopeak.reconstruction.pet.energy import energy_window
from photopeak.reconstruction.pet.field import interpolate
from photopeak.reconstruction.pet.gaps import fill_gaps
from photopeak.reconstruction.pet.pixels import find_pixels
from photopeak.reconstruction.pet.sensitivity import geometric_sensitivity, sensitivity_grid
from photopeak.simulation.gamma.pair_efficiency import PairEfficiency
from photopeak.simulation.gamma.positron_range import positron_distances
from photopeak.workflows.pet import scatter


def ring_lines(starts, random, pixel_mm=None):
    """To a cylinder of radius 55 mm and length 57.6 mm; or to the middles of its pixels."""
    way, ends = random.normal(size=starts.shape), []
    for ray in (way, -way):
        a, b = np.sum(ray[:, :2] ** 2, axis=1), np.sum((ray * starts)[:, :2], axis=1)
        end = starts + ray * ((np.sqrt(b**2 - a * (np.sum(starts[:, :2] ** 2, axis=1) - 55**2)) - b) / a)[:, None]
        angle, z = np.arctan2(end[:, 1], end[:, 0]), end[:, 2]
        if pixel_mm:
            step = 2 * np.pi / round(2 * np.pi * 55 / pixel_mm)
            angle, z = np.rint(angle / step) * step, (np.floor(z / pixel_mm) + 0.5) * pixel_mm
        ends += [55 * np.cos(angle), 55 * np.sin(angle), z]
    lines = np.column_stack(ends)
    return lines[np.all(np.abs(lines[:, 2::3]) < 28.8, axis=1)]


def in_rod(random, count, radius, length, x=0.0):
    r, angle = radius * np.sqrt(random.random(count)), random.uniform(0, 2 * np.pi, count)
    return np.column_stack([x + r * np.cos(angle), r * np.sin(angle), random.uniform(-length / 2, length / 2, count)])


@pytest.mark.parametrize(
    "sets",
    [
        {"repeat.ring": 17, "repeat.rows": 3, "repeat.row_pitch_mm": 54, "crystal.front_mm": 150},
        {"repeat.ring": 18, "crystal.width_mm": 25, "crystal.front_mm": 83},  # golden angles keep in step with these
    ],
)
def test_the_sensitivity_of_rows_with_gaps_is_the_mean_efficiency_of_all_directions(sets):
    detector, random = photopeak.load_detector("block", sets), np.random.default_rng(0)
    view, efficiency = detector.field_of_view, PairEfficiency(detector, 200, 1).along_lines
    image, axes = geometric_sensitivity(efficiency, view, 1), sensitivity_grid(view).axes
    for corner in [np.full(3, -2.0), *random.uniform(-0.7, 0.6, (4, 3)) * view.z_high_mm]:
        points, ways = corner + random.uniform(0, 4, (100_000, 3)), random.normal(size=(100_000, 3))
        drawn = efficiency(np.hstack([points - 20 * ways, points + 20 * ways]))
        mean = interpolate(image, axes, corner[:, None] + np.arange(0.5, 4)).mean()
        assert mean == pytest.approx(drawn.mean(), abs=4 * drawn.std() / np.sqrt(len(drawn)))


@pytest.mark.parametrize(("material", "threshold_kev"), [("LYSO", 200), ("NaI", 400)])
def test_the_efficiency_follows_the_transport_up_to_the_edges_of_two_heads(material, threshold_kev):
    heads = photopeak.load_detector("block", {"repeat.ring": 2, "crystal.front_mm": 30, "crystal.material": material})
    events = photopeak.simulate(heads, "point:0,0,0", 600_000, optics="none")
    lines = photopeak.convert(events, pairs=True, threshold_kev=threshold_kev)
    ways = np.random.default_rng(0).normal(size=(2_000_000, 3))
    chances = PairEfficiency(heads, threshold_kev, 1).along_lines(np.hstack([-ways, ways]))

    def by_slant(ways, weights=None):
        """Beyond 25/46 a line leaves by a side, and beyond 25/30 it misses."""
        slants = np.abs(ways[:, ::2]).max(axis=1) / np.abs(ways[:, 1])
        return np.histogram(slants, [0, 0.3, 0.45, 0.55, 0.65], weights=weights)[0]

    found = by_slant(lines["endpoints"][:, 3:] - lines["endpoints"][:, :3])
    expected = by_slant(ways, chances) * lines.acquisition.decays / len(ways)
    error = np.sqrt(1 / found + 1 / by_slant(ways))
    assert np.all(np.abs(found / expected - 1) < 4 * error + 0.01)  # Rayleigh scattering is not followed


@pytest.mark.parametrize("method", ["mlem", "fbp"])
def test_ends_in_the_middles_of_pixels_leave_no_rings(method):
    random = np.random.default_rng(1)
    image = photopeak.reconstruct(ring_lines(in_rod(random, 600_000, 15, 40), random, 4.8), method=method)
    assert image.info["ends_spread_over_mm"] == pytest.approx([4.8, 4.8, 0], abs=0.01)
    assert image.info["units"] == "relative" and len(image.info["missing_for_bq_per_ml"]) == 2
    x, y, z = np.broadcast_arrays(*np.ix_(*image.grid.axes))
    inside = (np.hypot(x, y) < 10) & (np.abs(z) < 14)
    ring = np.maximum(np.hypot(x, y)[inside], 1).astype(int) - 1
    means = np.bincount(ring, image.values[inside]) / np.bincount(ring)
    assert means / image.values[inside].mean() == pytest.approx(1, abs=0.1 if method == "mlem" else 0.25)


def test_bins_in_and_beside_gaps_get_their_neighbours_values_and_measured_ones_keep_their_own():
    views, bins = np.ix_(np.arange(120), np.arange(40))
    efficiency = np.clip(np.abs((views + bins) % 30 - 15) / 2 - 1.5, 0, 1)[None] * np.float32([[[1]], [[0.1]]])
    truth = (1 + bins / 10) * (1 + 0.1 * np.sin(np.pi * views / 120))
    values = (truth * efficiency).astype("f4")
    fill_gaps(values, efficiency)
    assert values[0, 5:-5] == pytest.approx(truth[5:-5], rel=0.025) and np.isnan(values[1]).all()
    assert values[0][efficiency[0] == 1] == pytest.approx(truth[efficiency[0] == 1], rel=1e-5)


def test_lines_with_a_third_gamma_ray_do_not_count_as_pairs():
    """I-124 gives four times as many gamma rays as positrons."""
    water = {"shape": "sphere", "radius_mm": 18, "material": "water"}  # which no positron leaves
    source = {"kind": "sphere", "radius_mm": 6, "isotope": "I-124", "volumes": [water]}
    lines = photopeak.convert(photopeak.simulate("block", source, 250_000, optics="none"), pairs=True)
    image = photopeak.reconstruct(lines, seconds=1, voxel_mm=3, iterations=20)
    (region,) = photopeak.measure("activity", image, source={"kind": "sphere", "radius_mm": 20})["regions"]
    assert region["mean_times_ml"] == pytest.approx(lines.acquisition.decays, rel=0.06)


def test_few_lines_with_much_scatter_give_the_activity_in_the_water_and_in_the_air_beside_it():
    """A voxel's noise is far above its value here, and an image that followed it would count scatter as activity."""
    water = {"shape": "cylinder", "radius_mm": 40, "length_mm": 30, "centre_mm": [-8, 0, 0]}
    marker = {"shape": "sphere", "radius_mm": 3, "centre_mm": [46, 0, 0]}
    water_ml, marker_ml, level = np.pi * 1.6 * 30, 4 / 3 * np.pi * 0.027, 30
    volumes = [water | {"material": "water", "concentration": 1}, marker | {"concentration": level}]
    events = photopeak.simulate("block", {"kind": "phantom", "volumes": volumes}, 80_000, optics="none")
    lines = photopeak.convert(events, pairs=True)
    image = photopeak.reconstruct(lines, seconds=1, voxel_mm=1.6)
    x, y, z = np.broadcast_arrays(*np.ix_(*image.grid.axes))
    true = lines.acquisition.decays / (water_ml + level * marker_ml)
    ml = image.values * image.grid.voxel_mm3 / 1000 / true
    inside = image.values[(np.hypot(x + 8, y) < 32) & (np.abs(z) < 12)] / true
    # Four standard errors of the true lines in each part, whose counts the scatter's noise adds to.
    trues = len(lines) * (1 - image.info["scatter_share"]) ** 2
    assert image.info["scatter_share"] > 0.25 and inside.std() < 0.3
    assert ml.sum() == pytest.approx(water_ml + level * marker_ml, rel=4 / np.sqrt(trues))
    beside = ml[np.hypot(np.hypot(x - 46, y), z) < 10].sum()
    assert beside == pytest.approx(level * marker_ml, rel=4 / np.sqrt(trues * level * marker_ml / water_ml))
    assert inside.mean() == pytest.approx(1, abs=4 / np.sqrt(trues / 2))


def test_the_sensitivity_is_the_blurred_projectors_adjoint_between_blocks_with_gaps():
    """A sensitivity that is sharper than the projector would print the gaps' pattern in every update."""
    source = {"kind": "cylinder", "radius_mm": 45, "length_mm": 50}
    ends = photopeak.convert(photopeak.simulate("block", source, 500_000, optics="none"), pairs=True)["endpoints"]
    lines = Lines({"endpoints": ends, "sigmas": np.full(ends.shape, 5.0)})
    scan, sharp = (pet_problem(lines, "block", voxel_mm=2, uncertainty=used) for used in (True, False))
    x, y, z = np.broadcast_arrays(*np.ix_(*scan.grid.axes))
    # Over their lengths in the source, these lines stand for all the scanner's.
    weights, inside = 1 / (sharp.projection.forward(np.hypot(x, y) < 45) + 1), (np.hypot(x, y) < 30) & (np.abs(z) < 20)
    back, sharp_back = (problem.projection.adjoint(weights)[inside] for problem in (scan, sharp))
    found = (back - sharp_back) / sharp_back.mean()
    modelled = (scan.sensitivity - sharp.sensitivity)[inside] / sharp.sensitivity[inside].mean()
    assert np.vdot(found, modelled) / np.vdot(modelled, modelled) == pytest.approx(1, abs=0.25)


def test_pixels_of_a_described_scanner_are_found_and_filled():
    block, random = photopeak.load_detector("block"), np.random.default_rng(2)
    local = random.uniform(*block.solid.local_bounds, (4000, 3))
    middles = (np.floor(local / 5) + 0.5) * [5, 5, 0]

    def placed(points):
        return block.placement.to_scanner(block.solid.centre + points @ block.solid.frames[0], np.arange(4000) % 8)

    assert find_pixels(placed(local).reshape(-1, 6), block) is None
    pixels = find_pixels(placed(middles).round(2).reshape(-1, 6), block, 0.08)
    assert pixels.size_mm == pytest.approx([5, 5, 16], abs=0.02)
    x, y, z = pixels.spread(placed(middles), random)[::8].T  # module 0
    assert 62 < y.min() < y.mean() < 69 < y.max() < 78 and np.abs([x, z]).max() == pytest.approx(25, abs=0.3)


@pytest.mark.parametrize(("low", "high", "sigma"), [(0, 2000, 0), (350, 650, 25), (450, 580, 40), (100, 2000, 12)])
def test_the_window_and_the_blur_are_read_from_the_energies(low, high, sigma):
    random = np.random.default_rng(3)
    true = np.where(random.random(60_000) < 0.6, 511, random.uniform(0, 480, 60_000))
    measured = true + sigma * np.sqrt(true / 511) * random.standard_normal(len(true))
    is_kept = (measured >= low) & (measured <= high)
    window = energy_window(measured[is_kept], None, None, 200)
    assert window.low_kev == pytest.approx(low, abs=1) and window.sigma_kev == pytest.approx(sigma, rel=0.08)
    assert window.accepts(true, random).mean() == pytest.approx(is_kept.mean(), rel=0.02)


@pytest.fixture(scope="module")
def uncut():
    """As another program would give them: with energies, and no word of where they came from."""
    events = photopeak.simulate("block", "point:6,-4,2", 150_000, optics="none")
    lines = photopeak.convert(events, pairs=True, threshold_kev=0)
    return lines["endpoints"], lines["energies_kev"], lines.acquisition.decays


@pytest.mark.parametrize(("low", "high", "sigma"), [(0, 2000, 0), (460, 560, 30)])
def test_the_activity_is_the_same_in_any_energy_window(uncut, low, high, sigma):
    ends, kev, decays = uncut
    kev = kev + sigma * np.sqrt(kev / 511) * np.random.default_rng(4).standard_normal(kev.shape)
    kept = np.all((kev >= low) & (kev <= high), axis=1)
    lines = Lines({"endpoints": ends[kept], "energies_kev": kev[kept]})
    image = photopeak.reconstruct(lines, "block", seconds=1, voxel_mm=2, iterations=5)
    assert image.values.sum() * 0.008 == pytest.approx(decays, rel=0.05)


def test_a_wide_energy_blur_leaves_the_activity_as_it_is():
    """Small blocks pass many photons on to a neighbour, where a deposit below the threshold must not spoil the pair."""
    ring = photopeak.load_detector("block", {"repeat.ring": 16, "crystal.width_mm": 24})
    events = photopeak.simulate(ring, "point:6,-4,2", 200_000, optics="none")
    columns, random = events.read(slice(None)), np.random.default_rng(4)
    kev = columns["deposit_kev"]
    measured = np.maximum(random.normal(kev, 60 * np.sqrt(kev / 511)), 0)
    lines = Lines(true_lines(columns | {"deposit_kev": measured}, ring, 200)[0])
    image = photopeak.reconstruct(lines, ring, seconds=1, voxel_mm=2, iterations=5)
    assert image.values.sum() * 0.008 == pytest.approx(events.acquisition.decays, rel=5 / np.sqrt(len(lines) / 2))


def test_a_faint_region_within_a_bright_shell_adds_its_scatter(monkeypatch):
    shell = {"shape": "cylinder", "radius_mm": 52, "length_mm": 40, "material": "water", "concentration": 5}
    source = {"kind": "phantom", "volumes": [shell, shell | {"radius_mm": 40, "concentration": 1}]}
    lines = photopeak.convert(photopeak.simulate("block", source, 400_000, optics="none"), pairs=True)
    simulate = mock.Mock(wraps=scatter.simulate_scatter)
    monkeypatch.setattr(scatter, "simulate_scatter", simulate)
    pet_problem(lines, voxel_mm=4)
    activity = simulate.call_args.args[5]
    x, y, _ = np.broadcast_arrays(*np.ix_(*activity.grid.axes))
    share = activity.values[np.hypot(x, y) < 30].sum() / activity.values.sum()
    # The noise is that of the shell's lines which cross the middle, and not of the middle's own few.
    assert share == pytest.approx(30**2 / (5 * 52**2 - 4 * 40**2), abs=6 / np.sqrt(len(lines)))


def test_frames_of_a_decaying_source_all_give_the_activity_at_the_start(uncut):
    (ends, kev, decays), random, half_life = uncut, np.random.default_rng(5), ISOTOPES["O-15"].half_life_s
    seconds = np.sort(-half_life * np.log2(random.uniform(0.25, 1, len(ends))))
    lines = Lines({"endpoints": ends, "energies_kev": kev, "time_ns": 1e9 * seconds})
    image = photopeak.reconstruct(lines, "block", isotope="O-15", frames=2, voxel_mm=2, iterations=5)
    at_start = decays / 0.75 * np.log(2) / half_life
    assert image.info["decay_corrected"]
    assert image.values.sum(axis=(0, 1, 2)) * 0.008 == pytest.approx([at_start] * 2, rel=0.05)


def test_decay_is_averaged_over_the_time_that_was_recorded():
    paused = Acquisition(seconds=20, start_ns=5e9, pauses_ns=((15e9, 25e9),))
    assert paused.remaining(10, 0, 30) == pytest.approx((1 / 2 + 1 / 8) * 10 / np.log(2) / 20)


def test_fast_positrons_go_further_as_their_energy_rises():
    """Above 1 MeV the range grows a little faster than the mean energy, which is 1.47 MeV against 0.83."""
    means = [positron_distances(name).mean() for name in ("F-18", "Ga-68", "Rb-82")]
    assert means[0] < means[1] and 1.47 / 0.83 < means[2] / means[1] < 2.4


def test_the_default_image_of_blurred_rods_does_not_overshoot():
    random = np.random.default_rng(6)
    rods = {-12.0: 1.5, -3.0: 2.5, 10.0: 6.0}
    starts = np.vstack([in_rod(random, int(6000 * r**2), r, 16, x) for x, r in rods.items()])
    ends = ring_lines(starts, random)
    errors = random.normal(size=ends.shape) * random.choice([0.65, 1.5, 3.2], (len(ends), 1), p=[0.5, 0.35, 0.15])
    lines = Lines({"endpoints": ends + 0.6 * errors, "sigmas": np.full(ends.shape, 0.6)})
    image = photopeak.reconstruct(lines, voxel_mm=0.5)
    x, y, z = np.broadcast_arrays(*np.ix_(*image.grid.axes))
    true = 6000 / np.pi / 16 * image.grid.voxel_mm3
    middles = [image.values[(np.hypot(x - at, y) < 0.6) & (np.abs(z) < 6)].mean() / true for at in rods]
    assert max(middles) < 1.1 and min(middles[1:]) > 0.9 and image.info["prior_weight"] > 0
