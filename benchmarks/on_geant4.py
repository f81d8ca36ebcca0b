"""Train a method on our simulator, and position Geant4's events with it.

python benchmarks/on_geant4.py annpet.h5 annpet --minutes 30      # files from geant4/make_reference.sh
python benchmarks/on_geant4.py annpet-fov.h5 annpet --source fov
python benchmarks/on_geant4.py onchip.h5 onchip --threshold-kev 0 --method resnet18
"""

import argparse
import json

import photopeak

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("events")
parser.add_argument("detector")
parser.add_argument("--method", default="network")
parser.add_argument("--source", default="beam")
parser.add_argument("--minutes", type=float, default=4)
parser.add_argument("--threads", type=int)
parser.add_argument("--output", help="keep the model")
parser.add_argument("--threshold-kev", type=float, default=200)
options = vars(parser.parse_args())
events, threshold = options.pop("events"), options.pop("threshold_kev")

model = photopeak.train(**options, set={"sensor.noise": False})  # Geant4 counts photons
found = photopeak.position(model, events, pairs=False)
print(json.dumps(photopeak.measure("position", found, threshold_kev=threshold), indent=1))
