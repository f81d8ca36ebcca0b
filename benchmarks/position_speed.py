"""How fast `position` is, file to file by command, and what a small or an exported model costs in error.

    position_speed.py annpet    a network of the size that 30 minutes give, and the ten-layer DR-CNN
    position_speed.py small     the default and the small network on `block`: error against speed, also in ONNX Runtime
    position_speed.py onnx      ONNX Runtime against `position`, on every preset and a lab's calibrated model

Ten million AnnPET events take 10 GB of disk.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from timing import call, command

import photopeak

ONLINE_BATCH = 1000


def rates(model, events, count, runs):
    timed = [command("position", model, events, "-o", events.with_name("found.h5"), "--force") for _ in range(runs)]
    return f"{', '.join(f'{count / run.seconds:,.0f}' for run in timed)} events/s in {timed[-1].gb:.2f} GB"


def simulated(detector, count, folder):
    path = folder / f"{count}.h5"
    print(f"simulate {count:,} events:", end=" ")
    print(command("simulate", detector, "--source", "beam", "--events", count, "--optics", "table", "-o", path))
    return path


def in_onnx_runtime(model, light, folder, int8=False):
    """Positions, events a second on one thread, and the file's kilobytes."""
    path, options = folder / "model.onnx", onnxruntime.SessionOptions()
    photopeak.convert(model, output=path, int8=int8, force=True)
    options.intra_op_num_threads = 1
    session, light = onnxruntime.InferenceSession(path, options), light.reshape(len(light), -1).astype(np.float32)
    batches = np.split(light, range(ONLINE_BATCH, len(light), ONLINE_BATCH))
    seconds, found = call(lambda: [session.run(["position"], {"light": batch})[0] for batch in batches])
    return np.concatenate(found), len(light) / seconds, path.stat().st_size / 1000


def annpet(arguments, folder):
    paper = photopeak.train("annpet", method="drcnn10", source="beam", steps=3, examples=1000)
    seconds = call(photopeak.position, paper, photopeak.simulate("annpet", "beam", 5000))[0]
    print(f"ten-layer DR-CNN, in memory: {5000 / seconds:,.0f} events/s")
    model = folder / "model.safetensors"
    photopeak.train("annpet", source="beam", minutes=30, steps=50, output=model)  # its speed follows its size alone
    for count, runs in zip(arguments.events, arguments.runs, strict=True):
        print(" ", rates(model, simulated("annpet", count, folder), count, runs), flush=True)


def small(arguments, folder):
    test = photopeak.simulate("block", "beam", 20_000)
    files = [simulated("block", count, folder) for count in arguments.events]
    for size in ("auto", "small"):
        model = folder / f"{size}.safetensors"
        photopeak.train("block", source="beam", optics="table", size=size, minutes=arguments.minutes, output=model)
        found = photopeak.position(model, test, pairs=False)
        low, high = np.quantile(found["energy_kev"][test["deposit_kev"] > 510], [0.12, 0.88])  # a normal peak's FWHM
        error = np.nanmean(np.abs(found["position"] - test["first_position"]))
        print(f"--size {size}: {error:.4f} mm; energy resolution {(high - low) / 511:.1%}")
        for path, count, runs in zip(files, arguments.events, arguments.runs, strict=True):
            print(f"  {count:,} events: {rates(model, path, count, runs)}")
        for int8 in (False, True):
            places, rate, size_kb = in_onnx_runtime(model, test["light"], folder, int8)
            error = np.nanmean(np.abs(places - test["first_position"]))
            print(
                f"  ONNX, int8={int8}: {error:.4f} mm, {rate:,.0f} events/s on one core, {size_kb:.0f} kB", flush=True
            )


def onnx(_, folder):
    models = {
        name: photopeak.train(name, source="beam", examples=3000, steps=200, minutes=1)
        for name in ("annpet", "onchip", "block", "anger", "imager4pi")
    }
    gains = np.random.default_rng(0).uniform(2, 3, 64).astype(np.float32)
    flood = photopeak.simulate("block", "beam", 10_000, seed=1)["light"].reshape(-1, 64) * gains + 20
    models["a lab's block"] = photopeak.train("block", flood=flood, minutes=0.5)
    for name, model in models.items():
        light = photopeak.simulate(model.detector, "beam", 3000)["light"].reshape(3000, -1)
        light = light * gains + 20 if name == "a lab's block" else light
        ours = photopeak.position(model, light, pairs=False)["position"]
        apart = np.linalg.norm(in_onnx_runtime(model, light, folder)[0] - ours, axis=1)
        print(
            f"{name}: 99.9% within {np.nanquantile(apart, 0.999):.2g} mm, all within {np.nanmax(apart):.2g}", flush=True
        )


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (annpet, small, onnx)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--runs", type=int, nargs="+", default=[5, 5], help="for each number of events")
    parser.add_argument("--minutes", type=float, default=1, help="of each training in `small`")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tasks[given.task](given, Path(scratch))
