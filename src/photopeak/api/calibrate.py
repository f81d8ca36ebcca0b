"""The `calibrate` command."""

from pathlib import Path

from photopeak._core.errors import InputError
from photopeak._core.files import check_output, input_file
from photopeak._core.weights import SUFFIX
from photopeak.api.command import command
from photopeak.calibration.denoiser import read_denoiser, write_denoiser
from photopeak.calibration.methods import system_matrix
from photopeak.calibration.paper_methods import denoiser_for
from photopeak.data.agreement import check_bins, check_conditions
from photopeak.data.scan import Record, Scan, SystemMatrix
from photopeak.formats.registry import output_path
from photopeak.options.imager import NETWORKS, CalibrateOptions
from photopeak.workflows.files import deliver, obtain_record

_MOST_VALUES = 50_000_000


@command(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> SystemMatrix:
    """A system matrix, in counts per second, from a scan that may be short.

    The default method, "lowrank", answers in the scan's own directions; its `info` lists the faults that it
    found and its expected error. "spline", "gaussian", "unet" and "resunet" are the imager paper's, and answer
    on pixels of `pixel_deg`. The networks train on the `reference`, or come from a saved `denoiser`.
    """
    path = output_path(options.output, options.force, Record)
    if options.save_denoiser is not None:
        check_output(Path(options.save_denoiser), options.force, [SUFFIX])
    scan = obtain_record(options.scan, Scan)
    reference = None if options.reference is None else obtain_record(options.reference, Scan)
    for given in filter(None, (scan, reference)):
        if given.counts.size > _MOST_VALUES:
            raise InputError(f"{given.origin} holds over {_MOST_VALUES:,} counts, which is the limit. Use fewer bins.")
    if reference is not None:
        check_bins(reference.origin, reference.bins, scan.origin, scan.bins)
        check_conditions(reference.origin, reference.acquisition, scan.origin, scan.acquisition)
    denoiser = options.denoiser
    if isinstance(denoiser, str | Path):
        denoiser = read_denoiser(input_file(denoiser))
    elif options.method in NETWORKS and denoiser is None:
        denoiser = denoiser_for(scan, reference, options)
        if options.save_denoiser is not None:
            write_denoiser(Path(options.save_denoiser), denoiser)
    return deliver(system_matrix(scan, reference, denoiser, options), path)
