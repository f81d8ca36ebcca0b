"""A paper's own network beside the default, after the same time of training and on the same events."""

from typing import Any

import photopeak
from photopeak.data.events import Events
from photopeak.positioning.estimator import Estimator
from photopeak.report.error_figures import draw_training
from photopeak.report.style import CLASS_LABELS
from photopeak.studies.chain import Chain
from photopeak.studies.section import Rows, Section
from photopeak.workflows.files import obtain

_TEST_SHARE = 0.1  # of the test events, since these networks are slow


def against_default(chain: Chain, methods: dict[str, dict[str, Any]], threshold_kev: float, published: str) -> Section:
    """`methods` have options for `train`. The first is the paper's best."""
    whole, minutes = obtain(chain.space.folder / "beam-events.h5", Events), chain.scale.paper_minutes
    events = Events(whole.read(slice(int(_TEST_SHARE * len(whole)))), acquisition=whole.acquisition)
    paths = {name: chain.train(f"section-{name}", name, "beam", minutes, **more) for name, more in methods.items()}
    is_same = minutes == chain.scale.beam_minutes
    default = chain.model("network", "beam") if is_same else chain.train("section-network", "network", "beam", minutes)
    rows: Rows = []
    figures = {}
    for method, path in (paths | {"network": default}).items():
        model = obtain(path, Estimator)  # type: ignore[type-abstract]
        found = photopeak.measure("position", chain.position(model, events, pairs=False), threshold_kev=threshold_kev)
        for name, errors in ({"All": found} | {CLASS_LABELS[k]: v for k, v in found["classes"].items()}).items():
            rows.append({"Method": method, "Events": name} | {k.title(): v for k, v in errors["mae_mm"].items()})
        figures[f"Training of {method}"] = draw_training(model.info["curve"], model.info["losses"])
    return Section(
        "The paper's network and the default",
        f"Each trained for {minutes:g} minutes, and positioned the same {found['events']:,} events of "
        f"{threshold_kev:g} keV and more. {published}",
        {"Mean absolute error (mm)": rows},
        figures,
    )
