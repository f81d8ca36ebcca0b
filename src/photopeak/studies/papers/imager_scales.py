"""The imager paper's protocol and published figures, and the scales at which it can be run."""

from dataclasses import dataclass

# The first unit has the long scan that trains the networks and serves as the reference.
EXPERIMENTS = ("intra", "inter")
SHOWN_SOURCES = (0, 15, 35)
ISOTOPES = ("Tc-99m", "Cs-137")
FULL_SECONDS, SHORT_SHARE, SHORTEST_SHARE = 15.0, 0.1, 0.02
TIME_SHARES = (0.01, SHORTEST_SHARE, SHORT_SHARE, 0.3, 1.0)
TEST_DIRECTIONS = [
    (theta, phi) for theta in (17.0, 35.0, 46.0, 53.0, 64.0, 81.0) for phi in (64.0, 82.0, 127.0, 189.0, 261.0, 333.0)
]

# Its Table 1, for groups 1 to 3.
EPOCHS = {
    "Tc-99m": {"unet": (250, 225, 150), "resunet": (250, 200, 135)},
    "Cs-137": {"unet": (125, 125, 120), "resunet": (120, 125, 130)},
}
CITATION = (
    "\N{LEFT DOUBLE QUOTATION MARK}Fast and accurate gamma imaging system calibration based on deep denoising "
    "networks and self-adaptive data clustering\N{RIGHT DOUBLE QUOTATION MARK}, Tables 2 to 4"
)
# Of all bins, then of each group. They are printed beside ours, and are never an input.
PUBLISHED_SSIM = {
    "Tc-99m": {
        "raw": (0.6484, 0.8984, 0.7766, 0.6097),
        "gaussian": (0.7433, 0.9450, 0.8267, 0.7153),
        "unet": (0.8490, 0.9861, 0.9261, 0.8267),
        "resunet": (0.8542, 0.9928, 0.9400, 0.8303),
    },
    "Cs-137": {"raw": (0.5208,), "gaussian": (0.6146,), "unet": (0.8641,), "resunet": (0.8542,)},
}


@dataclass(frozen=True)
class ImagerScale:
    truth_noise: float
    source_counts: int
    iterations: int
    repeats: int  # short scans of each unit
    ssim_stride: int  # SSIM is taken of every so many bins
    pixel_deg: float  # this and the rest are the networks'
    width: int
    learning_rate: float
    minutes: float  # for the three of one isotope and architecture


SCALES = {
    "quick": ImagerScale(0.7, 500_000, 1000, 1, 13, 10.0, 8, 2e-3, 0.4),
    "medium": ImagerScale(0.285, 1_000_000, 10_000, 1, 5, 10.0, 16, 2e-3, 2.0),
    "full": ImagerScale(0.285, 1_000_000, 10_000, 10, 1, 1.0, 16, 1e-4, 120.0),
}
