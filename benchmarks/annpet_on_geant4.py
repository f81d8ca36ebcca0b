"""Train on our simulator for four minutes, and position Geant4's AnnPET events.

python benchmarks/annpet_on_geant4.py annpet.h5    # from geant4/make_reference.sh
"""

import json
import sys

import photopeak

model = photopeak.train("annpet", source="beam", minutes=4)
print(json.dumps(photopeak.measure("position", photopeak.position(model, sys.argv[1])), indent=1))
