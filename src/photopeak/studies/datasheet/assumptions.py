"""What a datasheet takes for granted, in sentences."""

from photopeak.simulation.sources.decays import lutetium_bq_per_mm3
from photopeak.studies.datasheet.bench import Bench


def light_assumptions(bench: Bench) -> list[str]:
    description = bench.detector.description
    sensor, crystal = description.sensor, description.crystal
    said = [
        "The crystal's light is not proportional to the energy, and has an intrinsic spread."
        if crystal.light == "real"
        else "The light is ideal: proportional to the energy, and spread only by resolution_scale "
        f"({description.scintillator.resolution_scale:g}; 1 is Poisson's). A real crystal's peak may be much wider."
    ]
    roughness = [surface.roughness_deg for surface in description.surfaces.values()]
    if not (crystal.roughness_deg or any(roughness)):
        said.append("Every face is perfectly polished.")
    if not sensor.noise:
        said.append("The sensors count photons without any noise.")
    elif not (sensor.gain_spread or sensor.dead_channels or sensor.dead_fraction):
        said.append("Every channel works, and all have the same gain.")
    return said


def counting_assumptions(bench: Bench) -> list[str]:
    description = bench.detector.description
    sensor, daq = description.sensor, description.acquisition
    kind = "paralysable" if daq.paralysable else "non-paralysable"
    unit = "trigger block" if bench.detector.solid.trigger_blocks > 1 else "module"
    busy = (
        f"An event keeps its {unit} busy for a gate of {sensor.gate_ns:g} ns and a {kind} dead time of "
        f"{daq.dead_time_ns:g} ns. Two events in one gate are both lost. Nothing else limits the rate."
    )
    left_out = ["an object round the source", "the room"]
    if bench.is_pet:
        left_out += ["randoms", "the positrons' range"]
    if lutetium_bq_per_mm3(description.scintillator):
        left_out.append("the crystal's own Lu-176")
    return [busy, f"Left out are {', '.join(left_out[:-1])} and {left_out[-1]}."]


def beam_assumption(bench: Bench, examples: int | None) -> str:
    """`examples` trained the network, if there is one."""
    stated = bench.detector.description.sources.get("beam")
    beam = f"the description's beam (a {stated.kind} source)" if stated else "a beam that covers the front squarely"
    said = f"A module's resolutions are for {bench.line_kev:.4g} keV, from {beam}"
    said += ", without the collimator or mask." if bench.collimators else "."
    if examples is None:
        return said
    low, high = bench.window_kev(bench.line_kev)
    return (
        f"{said} Positions are of events from {low:g} to {high:g} keV, against their true first interaction. The "
        f"network learnt from {examples:,} other events with exact labels, and would do better with more."
    )
