"""Makes the files beside it with GATE 10 (opengate 10.1.1): `python make.py coincidences`, `python make.py optical`.

The scanner is the `block` preset. For optical photons its faces are black, and one gamma ray at a time is aimed at
module 2. Every photon that crosses the 0.1 mm of glue is recorded. A number after `coincidences` gives a longer
scan, in seconds, for benchmarks/pet_activity.py.
"""

import sys

import opengate as gate
from scipy.spatial.transform import Rotation

mm, kev, ns, bq, second = (gate.g4_units[name] for name in ("mm", "keV", "ns", "Bq", "second"))
is_optical = sys.argv[1] == "optical"
sim = gate.Simulation(random_seed=1, output_dir=".")
sim.world.size, sim.world.material = [400 * mm] * 3, "G4_Galactic"
materials = sim.volume_manager.material_database
materials.add_material_nb_atoms("LYSO", ["Lu", "Y", "Si", "O"], [9, 1, 5, 25], 7.1 * gate.g4_units.g_cm3)
materials.add_material_nb_atoms("Epoxy", ["C", "H", "O"], [1, 1, 1], gate.g4_units.g_cm3)
turns = Rotation.from_euler("z", [[45 * k] for k in range(8)], degrees=True)


def layer(name, material, front, thickness):
    volume = sim.add_volume("Box", name)
    volume.material, volume.size = material, [50 * mm, thickness * mm, 50 * mm]
    volume.translation = list(turns.apply([0, (front + thickness / 2) * mm, 0]))
    volume.rotation = list(turns.as_matrix())


def actor(kind, name, **settings):
    made = sim.add_actor(kind, name)
    made.output_filename = f"{sys.argv[1]}.root"
    for key, value in settings.items():
        setattr(made, key, value)
    return made


layer("crystal", "LYSO", 62, 16)
sim.physics_manager.physics_list_name = "G4EmStandardPhysics_option4"
attributes = ["EventID", "PostPosition", "TotalEnergyDeposit", "GlobalTime", "PreStepUniqueVolumeID"]
on_crystals = {"attached_to": "crystal", "authorize_repeated_volumes": True}
source = sim.add_source("GenericSource", "source")
if is_optical:
    layer("glue", "Epoxy", 78, 0.1)
    layer("sensor", "Epoxy", 78.1, 0.2)
    sim.physics_manager.special_physics_constructors.G4OpticalPhysics = True
    source.particle, source.n, source.energy.mono = "gamma", 3, 511 * kev
    source.position.translation = [0, 9 * mm, -14 * mm]
    source.direction.type, source.direction.momentum = "momentum", [-1, 0, 0]
    hits = actor("DigitizerHitsCollectionActor", "deposits", attributes=[*attributes[:4], "PDGCode"], **on_crystals)
    hits.filter = gate.actors.filters.GateFilterBuilder().ParticleName != "opticalphoton"
    photons = ["EventID", "TrackID", "PrePosition", "PDGCode"]
    actor("PhaseSpaceActor", "photons", attached_to="sensor", attributes=photons)
else:
    source.particle, source.activity = "back_to_back", 50_000 * bq
    source.position.translation, source.direction.type = [12 * mm, -7 * mm, 4 * mm], "iso"
    sim.run_timing_intervals = [[0, float(sys.argv[2] if len(sys.argv) > 2 else 0.15) * second]]
    actor("DigitizerHitsCollectionActor", "Hits", attributes=attributes, write_to_disk=False, **on_crystals)
    actor(
        "DigitizerAdderActor",
        "Singles",
        input_digi_collection="Hits",
        policy="EnergyWeightedCentroidPosition",
        **on_crystals,
    )
    actor("CoincidenceSorterActor", "Coincidences", input_digi_collection="Singles", window=5 * ns, **on_crystals)
sim.run()
