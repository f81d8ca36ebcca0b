"""A summary and a figure of anything that a file can hold."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.events import Events
from photopeak.data.image import Image
from photopeak.data.scan import Measurement, Record, Scan, SkyMap, SystemMatrix, shape_text
from photopeak.data.sinogram import Sinogram
from photopeak.positioning.estimator import Estimator
from photopeak.report.calibration_figures import draw_counts, draw_scan
from photopeak.report.conditioning_figures import draw_conditioning
from photopeak.report.error_figures import draw_training
from photopeak.report.event_figures import draw_events, draw_lines
from photopeak.report.geometry_figure import draw_detector
from photopeak.report.image_figures import draw_image
from photopeak.report.sinogram_figure import draw_sinogram
from photopeak.report.summary import describe_info
from photopeak.workflows.files import Stored

_DRAWN_ROWS = 5000


def describe_stored(thing: Stored, panorama: Array | None = None) -> tuple[dict[str, Any], Figure]:
    info = describe_info(thing.info) | {key: thing.info[key] for key in ["provenance"] if key in thing.info}
    if isinstance(thing, Estimator):
        is_measured = "modules" in thing.info
        figure = (
            draw_conditioning(thing.detector, thing.parameters, thing.info)
            if is_measured
            else draw_detector(thing.detector)
        )
        if "losses" in thing.info and not is_measured:
            figure = draw_training(thing.info["curve"], thing.info["losses"])
        return {"kind": "model"} | info | {"detector": thing.detector.name}, figure
    if isinstance(thing, Sinogram):
        return {"kind": "sinogram", "shape": repr(thing)} | info, draw_sinogram(thing)
    if isinstance(thing, Record):
        shapes = {
            name: shape_text(values.shape) for name, values in vars(thing).items() if isinstance(values, np.ndarray)
        }
        return {"kind": thing.KIND} | info | {"arrays": shapes}, _draw_record(thing, panorama)
    if isinstance(thing, Image):
        grid = {
            "voxels": thing.grid.shape,
            "voxel_mm": thing.grid.voxel_mm,
            "origin_mm": thing.grid.origin_mm,
        }
        return {"kind": "image"} | grid | info, draw_image(thing)
    if not len(thing):
        raise InputError(f"{thing.origin} holds no {thing.KIND}. Check that it is the right file.")
    summary = {"kind": thing.KIND} | info | {thing.KIND: len(thing), "columns": thing.names}
    rows = thing.read(slice(_DRAWN_ROWS))
    if isinstance(thing, Events):
        return summary, draw_events(rows, thing.acquisition.detector)
    return summary, draw_lines(rows["endpoints"])


def _draw_record(record: Record, panorama: Array | None) -> Figure:
    if isinstance(record, SkyMap):  # the first, if there are several
        from photopeak.report.sky_figures import draw_sky  # loads most of SciPy

        sources, verdict = record.info.get("sources", []), record.info.get("verdict")
        if record.image.ndim > 2:
            sources, verdict = sources and sources[0], verdict and verdict[0]
        image = record.image.reshape(-1, *record.image.shape[-2:])[0]
        return draw_sky((record.theta_deg, record.phi_deg), image, sources, verdict, panorama)
    if isinstance(record, Scan):
        return draw_scan(record.theta_deg, record.phi_deg, (record.counts.T / record.seconds).T)
    if isinstance(record, SystemMatrix):
        return draw_scan(record.theta_deg, record.phi_deg, record.response)
    assert isinstance(record, Measurement)
    return draw_counts(record.counts)
