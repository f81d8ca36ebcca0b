"""Check our Interfile against STIR itself, and make the files in tests/data/stir.

micromamba create -p PREFIX -c conda-forge "stir=6.3.1=cpu*"
python benchmarks/stir_round_trip.py PREFIX FOLDER
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import photopeak
from photopeak.data.image import Grid, Image
from photopeak.data.sinogram import Segment, Sinogram

PREFIX, FOLDER = (Path(name).resolve() for name in sys.argv[1:])
# What STIR makes of the files: it copies both, projects the image, and says where some bins' lines lie.
IN_STIR = """
import json, stir
image, layout = stir.FloatVoxelsOnCartesianGrid.read_from_file("ours.hv"), stir.ProjData.read_from_file("ours.hs")
image.write_to_file("image.hv")
layout.write_to_file("copy.hs")
info = layout.get_proj_data_info()
mashed = stir.ProjDataInfo.construct_proj_data_info(info.get_scanner(), 3, 4, 12, 21, False)
for name, geometry in (("projected", info), ("mashed", mashed)):
    data = stir.ProjDataInMemory(image.get_exam_info(), geometry)
    matrix = stir.ProjMatrixByBinUsingRayTracing()
    projector = stir.ForwardProjectorByBinUsingProjMatrixByBin(matrix)
    projector.set_up(geometry, image)
    projector.forward_project(data, image)
    data.write_to_file(name + ".hs")
bin = stir.Bin(1, 5, 2, -3)
print(json.dumps([info.get_phi(bin), info.get_s(bin), info.get_m(bin), info.get_tantheta(bin), mashed.get_phi(bin)]))
"""

grid = Grid((21, 21, 9), np.array([2.0, 2.0, 2.0]), np.array([-20.0, -20.0, -8.0]))
x, y, z = np.meshgrid(*map(grid.centres, range(3)), indexing="ij")
image = Image(np.exp(-((x - 8) ** 2 + (y + 11) ** 2) / 18 - (z - 2) ** 2 / 8).astype("f4"), grid)
random = np.random.default_rng(0)
segments = [Segment(d, d, random.random((5 - abs(d), 24, 21), "f4")) for d in range(-2, 3)]
sinogram = Sinogram(segments, bin_mm=2.0, radius_mm=35.0, ring_pitch_mm=4.0, rings=5)
photopeak.save(image, FOLDER / "ours.hv", force=True)
photopeak.save(sinogram, FOLDER / "ours.hs", force=True)
os.environ["STIR_CONFIG_DIR"] = str(next(PREFIX.glob("share/STIR-*/config")))
done = subprocess.run(
    [PREFIX / "bin" / "python", "-I", "-c", IN_STIR], cwd=FOLDER, text=True, stdout=subprocess.PIPE, check=True
)

back, copy = photopeak.load(FOLDER / "image.hv"), photopeak.load(FOLDER / "copy.hs")
assert np.array_equal(back.values, image.values) and np.allclose(back.grid.origin_mm, grid.origin_mm)
assert all(a[:2] == b[:2] and np.array_equal(a.values, b.values) for a, b in zip(copy.segments, segments, strict=True))
s = copy.offsets_mm[10 - 3]
ours = [
    copy.angles_rad[5],
    s,
    copy.heights_mm(segments[3])[2],
    copy.slopes(1, s),
    photopeak.load(FOLDER / "mashed.hs").angles_rad[5],
]
theirs = json.loads(done.stdout.splitlines()[-1])
print("phi, s, z, slope and a mashed view's phi:", np.round(ours, 5), np.round(theirs, 5), sep="\n")
assert np.allclose(ours, theirs, atol=1e-4)
print("STIR reads the same values and geometry.")
