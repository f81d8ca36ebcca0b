"""A case of speed.py: every command and its function, on small and large inputs that nobody has tuned for."""

from contextlib import chdir
from pathlib import Path

import numpy as np
from timing import call, command

import photopeak

CYLINDER = str(Path(__file__).resolve().parents[1] / "examples" / "cylinder.toml")
RING = """
crystal = { shape = "box", material = "LYSO", width_mm = 50, thickness_mm = 25, length_mm = 50, front_mm = 62, roughness_deg = 15 }
faces = { back = "sensor", front = "teflon", left = "teflon", right = "teflon", top = "teflon", bottom = "teflon" }
sensor = { part = "S14160-6050HS" }
repeat = { ring = 7 }
"""  # noqa: E501


def _steps(size):
    """Of a ring of thick, rough, wrapped blocks; a cylinder; and a 4 pi imager."""
    lines = {"detector": "ring.toml", "output": "image.nii"}
    return [
        ("new", ["block"], {"output": "new.toml"}),
        ("show", ["ring.toml"], {"output": "ring.png"}),
        ("flash", ["ring.toml"], {"at": (0, 70, 0), "photons": 100_000 * size}),
        ("simulate", [CYLINDER], {"events": 200 * size, "output": "cylinder.h5"}),
        ("simulate", ["ring.toml"], {"source": "point:9,0,4", "events": 200 * size, "output": "events.h5"}),
        ("convert", ["events.h5"], {"output": "events.parquet"}),
        ("train", ["ring.toml", "events.h5"], {"steps": 5 * size, "output": "model.safetensors"}),
        ("position", ["model.safetensors", "events.h5"], {"output": "lines.h5"}),
        *(("reconstruct", ["lines.npy"], {"method": method} | lines) for method in ("sart", "fbp", "mlem")),
        ("measure", ["nu4-resolution", "image.nii"], {}),
        ("calibrate", ["scan.npz"], {"output": "matrix.npz"}),
        ("reconstruct", ["counts.npy"], {"matrix": "matrix.npz", "output": "sky.npz"}),
    ]


def _make_inputs(size):
    Path("ring.toml").write_text(RING)
    made = photopeak.simulate("ring.toml", "point:9,0,4", 10_000 * size, optics="none")
    photopeak.save(made, "truth.h5", force=True)
    photopeak.convert("truth.h5", pairs=True, output="lines.npy", force=True)
    random, (theta, phi) = np.random.default_rng(0), np.mgrid[0:181:10, 0:360:10].reshape(2, -1)
    t, p = np.radians(theta), np.radians(phi)
    towards = np.column_stack([np.sin(t) * np.cos(p), np.sin(t) * np.sin(p), np.cos(t)])
    rates = 50 * np.exp(towards @ random.normal(0, 0.8, (3, 24 + 10 * size)))
    np.savez("scan.npz", theta_deg=theta, phi_deg=phi, seconds=1 + 0 * t, counts=random.poisson(rates))
    np.save("counts.npy", random.poisson(rates[300]))


def commands(bench):
    """Small inputs run first with an empty cache, and then with a full one."""
    with chdir(bench.scratch):
        for size, title in ((5, "small"), (200, "large")):
            _make_inputs(size)
            for name, arguments, options in _steps(size):
                words = [x for key, value in options.items() for x in (f"--{key.replace('_', '-')}", *np.ravel(value))]
                force = {"force": True} if "output" in options else {}
                words = [name, *arguments, *words, *("--force" for _ in force)]
                cold = f"cold {command(*words, PHOTOPEAK_CACHE='cache').seconds:.1f} s; " if title == "small" else ""
                warm = command(*words, PHOTOPEAK_CACHE="cache")
                python = call(getattr(photopeak, name), *arguments, **options | force)[0]
                label = " ".join([name, Path(arguments[0]).name, options.get("method", "")]).strip()
                print(f"{title} {label}: {cold}command {warm}; Python {python:.2f} s", flush=True)
