"""The AnnPET paper. Its x, y and z are our axial, tangential and depth."""

from photopeak.studies.papers import annpet_experiments as experiments
from photopeak.studies.papers import phantoms
from photopeak.studies.study import Study

ANNPET = Study(
    title="AnnPET: a monolithic annular PET scanner",
    citation=(
        "Jaliparthi et al., \N{LEFT DOUBLE QUOTATION MARK}Deep residual-convolutional neural networks for event "
        "positioning in a monolithic annular PET scanner\N{RIGHT DOUBLE QUOTATION MARK}, Tables 1 and 2"
    ),
    published_mae_mm={
        "network": {
            "all": (0.42, 0.54, 0.45),
            "photoelectric": (0.21, 0.33, 0.22),
            "compton_escape": (0.23, 0.35, 0.35),
            "compton_absorbed": (0.66, 0.85, 0.77),
        },
        "com": {
            "all": (1.04, 1.22, 2.79),
            "photoelectric": (0.61, 1.00, 2.81),
            "compton_escape": (0.76, 1.67, 2.53),
            "compton_absorbed": (1.63, 1.48, 2.78),
        },
    },
    remark=(
        "The published network is a ten-layer residual CNN, trained for 10 hours on a GPU with 3 million "
        "events. The paper counts multiple scatters with the escapes; here any event that ends in absorption "
        "counts as absorbed, so the two Compton rows do not compare exactly."
    ),
    # The paper's NEMA NU 4 positions: four offsets, in the middle plane and a quarter of the way along.
    points_mm=[(x, 0.0, z) for z in (0.0, 18.0) for x in (5.0, 10.0, 15.0, 20.0)],
    imaging=(
        experiments.resolution,
        phantoms.nu4_sensitivity,
        phantoms.nu4_image_quality,
        phantoms.hot_rods,
        phantoms.quantitation,
    ),
    training=(experiments.paper_network, experiments.training_size, experiments.noise),
)
