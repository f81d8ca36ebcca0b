"""A study's section on timing."""

import numpy as np

import photopeak
from photopeak.options.positioning import TIME_METHODS
from photopeak.studies.chain import Chain
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.section import Section

_LABELS = {"network": "Network", "first": "First stamp", "weighted": "Weighted mean"}
_MOST_TEST_EVENTS = 20_000
_SIGMAS_IN_95 = 2 * 1.96


def timing(chain: Chain) -> Section:
    events = chain.simulate("beam", chain.affordable(min(chain.scale.test_events, _MOST_TEST_EVENTS)), timing=True)
    bench = Bench(chain.detector)
    window_kev = bench.window_kev(bench.line_kev)
    found = {}
    if bench.has_one_sensor:  # whose one stamp leaves nothing to estimate
        found[_LABELS["first"]] = photopeak.measure("timing", events, window_kev=window_kev)
    for method in () if bench.has_one_sensor else TIME_METHODS:
        options = {"positioning": chain.model("network", "beam"), "time_method": method}
        step = f"Fitting times by the {_LABELS[method].lower()}"
        model = chain.train(f"timing-{method}", "network", "beam", chain.scale.beam_minutes, step, **options)
        kept = photopeak.load(model).info["timing"]["method"]
        label = _LABELS[method] if kept == method else f"{_LABELS[kept]}, which beat the network"
        found[label] = photopeak.measure("timing", chain.position(model, events, pairs=False), window_kev=window_kev)
    estimators = [
        {
            "Estimator": label,
            "FWHM (ps)": figures["ctr_fwhm_ps"],
            "Standard error (ps)": float(np.ptp(figures["ctr_fwhm_95_ps"])) / _SIGMAS_IN_95,
            "FWTM (ps)": figures["ctr_fwtm_ps"],
            "Within sigma (%)": 100 * figures["within_sigma"] if "within_sigma" in figures else None,
        }
        for label, figures in found.items()
    ]
    best = next(iter(found.values()))
    text = (
        f"The coincidence time resolution of two such modules in the beam, from {best['events']:,} photopeak events "
        "with every photon traced."
    )
    if "cramer_rao_ps" in best:
        text += f" The Cramér-Rao bound is {best['cramer_rao_ps']:.0f} ps."
    return Section("Timing", text, {"Coincidence time resolution": estimators})
