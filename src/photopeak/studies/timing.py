"""A study's section on timing."""

import photopeak
from photopeak.options.positioning import TIME_METHODS
from photopeak.studies.chain import Chain
from photopeak.studies.section import Section

_LABELS = {"network": "Network", "first": "First stamp", "weighted": "Weighted mean"}
_MOST_TEST_EVENTS = 20_000


def timing(chain: Chain) -> Section:
    events = chain.simulate("beam", min(chain.scale.test_events, _MOST_TEST_EVENTS), timing=True)
    found = {}
    for method in TIME_METHODS:
        options = {"positioning": chain.model("network", "beam"), "time_method": method}
        model = chain.train(f"timing-{method}", "network", "beam", chain.scale.beam_minutes, **options)
        found[method] = photopeak.measure("timing", chain.position(model, events, pairs=False))
    estimators = [
        {
            "Estimator": _LABELS[method],
            "FWHM (ps)": figures["ctr_fwhm_ps"],
            "95% interval": "{:.0f} to {:.0f}".format(*figures["ctr_fwhm_95_ps"]),
            "FWTM (ps)": figures["ctr_fwtm_ps"],
            "Within sigma (%)": 100 * figures["within_sigma"],
        }
        for method, figures in found.items()
    ]
    best = found["network"]
    text = (
        f"The coincidence time resolution of two such modules in the beam, from {best['events']:,} photopeak events "
        f"with every photon traced. The Cramér-Rao bound is {best['cramer_rao_ps']:.0f} ps."
    )
    return Section("Timing", text, {"Coincidence time resolution": estimators})
