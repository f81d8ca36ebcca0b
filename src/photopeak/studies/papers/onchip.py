"""The on-chip PET paper: its design study, and its sensitivity."""

from typing import Any

import numpy as np

from photopeak.options.positioning import TIMM_NETWORKS
from photopeak.report.image_figures import draw_series
from photopeak.report.sweep_figures import draw_sweep
from photopeak.studies.chain import Chain
from photopeak.studies.papers import onchip_images, phantoms
from photopeak.studies.papers.networks import against_default
from photopeak.studies.section import Section
from photopeak.studies.study import Study

_PARTS = {"S14160-3050HS": 3, "S14160-4050HS": 4, "S14160-6050HS": 6}
# Published: its Tables 8 to 11, and its sensitivities.
_CENTROID = {13: (3.18, 3.12, 2.72), 26: (5.46, 5.43, 5.40)}
_RESNET = {13: (0.98, 0.99, 1.00), 26: (1.18, 1.19, 1.22)}
_ARCHITECTURES = dict(zip(TIMM_NETWORKS, (0.84, 0.83, 0.84, 0.82, 0.82, 0.82, 0.88, 0.90, 0.90), strict=True))
_FACES = {
    "back+left+right": 0.8237,
    "back+right+top": 0.8240,
    "back+left+top+bottom": 0.8245,
    "back+left+right+bottom": 0.8270,
    "back+left+right+top+bottom": 0.8270,
    "back+right+top+bottom": 0.8281,
    "back+left+top": 0.8293,
    "back+right": 0.8309,
    "back": 0.8370,
    "back+right+bottom": 0.8370,
    "top+bottom": 1.475,
    "top": 3.764,
    "bottom": 3.806,
}
_SENSITIVITY = {13: 34.81, 26: 40.68}


def _tests(chain: Chain) -> dict[str, Any]:
    return {"test_events": max(chain.scale.test_events // 10, 100), "threshold_kev": 0}


def _training(chain: Chain) -> str:
    return f"{chain.scale.sweep_minutes:g} minutes on {chain.scale.sweep_examples:,} events"


def sensitivity(chain: Chain) -> Section:
    rows = []
    for thickness, published in _SENSITIVITY.items():
        events = chain.simulate("line", chain.scale.lines, optics="none", set={"crystal.thickness_mm": thickness})
        shares = {
            name: 100 * np.sum(np.bincount(events["event_id"], events["deposit_kev"] > cut) >= 2)
            for name, cut in (("No cut", 0), ("200 keV", 200))
        }
        rows.append(
            {"Thickness (mm)": thickness}
            | {name: share / events.acquisition.decays for name, share in shares.items()}
            | {"Published": published}
        )
    text = "Decays of the F-18 line source that leave energy in two or more modules."
    return Section("Sensitivity", text, {"Percent of decays": rows})


def paper_network(chain: Chain) -> Section:
    methods: dict[str, dict[str, Any]] = {"convnext_tiny": {"faces": ["back", "left", "right"]}, "resnet18": {}}
    return against_default(chain, methods, 0, "Published, after hours on a GPU: 0.80 and 0.84 mm.")


def thickness_and_sipm_size(chain: Chain) -> Section:
    vary = {"crystal.thickness_mm": list(_CENTROID), "sensor.part": list(_PARTS), "method": ["network", "centroid"]}
    points = {tuple(point[key] for key in vary): point for point in chain.sweep("design", vary, **_tests(chain))}
    rows = [
        {
            "Thickness (mm)": thickness,
            "SiPM (mm)": size,
            "Channels": points[thickness, part, "network"]["channels"],
            "Centroid": points[thickness, part, "centroid"]["mae_mm"],
            "Published centroid": _CENTROID[thickness][k],
            "Network": points[thickness, part, "network"]["mae_mm"],
            "Published ResNet-18": _RESNET[thickness][k],
        }
        for thickness in _CENTROID
        for k, (part, size) in enumerate(_PARTS.items())
    ]
    text = f"All events, with SiPM noise. Each default network trained for {_training(chain)}."
    return Section("Crystal thickness and SiPM size", text, {"Mean absolute error (mm)": rows})


def readout_faces(chain: Chain) -> Section:
    points = sorted(chain.sweep("faces", {"faces": "each"}, **_tests(chain)), key=lambda point: point["mae_mm"])
    rows = [
        {"Faces": p["faces"], "Channels": p["channels"], "Network": p["mae_mm"], "Published": _FACES.get(p["faces"])}
        for p in points
    ]
    best = {point["faces"].count("+"): point for point in reversed(points)}
    depths = chain.detector.solid.thickness * (np.arange(4) + 0.5) / 4
    curves = {best[k]["faces"]: (depths, best[k]["mae_by_depth_mm"]) for k in sorted(best)}
    return Section(
        "Which faces to read",
        f"All events, with SiPM noise. Each default network trained for {_training(chain)}. The crystal stays the "
        "same: a face that is not read still absorbs its light.",
        {"Mean absolute error (mm)": rows},
        {
            "Every set of faces": draw_sweep(["faces"], points),
            "Error against depth, for the best set of each size": draw_series(
                {"": curves}, ("depth (mm)", "mean absolute error (mm)")
            ),
        },
    )


def architectures(chain: Chain) -> Section:
    scale = chain.scale
    options = _tests(chain) | {"test_events": max(scale.test_events // 100, 100), "minutes": 4 * scale.sweep_minutes}
    vary = {"method": [*TIMM_NETWORKS, "network"]}
    points = chain.sweep("architectures", vary, examples=min(scale.paper_examples, scale.sweep_examples), **options)
    rows = [
        {"Method": p["method"], "Steps": p["steps"], "Error": p["mae_mm"], "Published": _ARCHITECTURES.get(p["method"])}
        for p in points
    ]
    return Section(
        "Architectures",
        f"Each trained for {options['minutes']:g} minutes; the paper's took 500,000 steps. Always answering with the "
        "crystal's middle would score about 12 mm.",
        {"Mean absolute error (mm)": rows},
    )


ONCHIP = Study(
    title="On-chip PET: four monolithic detectors round an organ-on-chip device",
    baseline="centroid",
    imaging=(
        sensitivity,
        onchip_images.point_grid,
        onchip_images.spheres,
        onchip_images.kinetics,
        phantoms.quantitation,
    ),
    training=(paper_network, thickness_and_sipm_size, readout_faces, architectures),
)
