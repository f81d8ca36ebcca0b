"""The `scan` command."""

from photopeak._core.errors import check_choice
from photopeak.api.command import command
from photopeak.data.scan import Record, Scan
from photopeak.detector.isotopes import ISOTOPES
from photopeak.detector.model import load_detector
from photopeak.formats.registry import output_path
from photopeak.options.imager import ScanOptions
from photopeak.workflows.files import deliver
from photopeak.workflows.imager_scan import simulated_scan


@command(ScanOptions)
def scan(options: ScanOptions) -> Scan:
    """A simulated calibration scan of manufactured `unit`, with `seconds` in each direction of a grid.

    The bins follow from the readout, and the rate from the detector's size and the description's `[scan]`. A bare pixel
    array's counts are drawn from its expected response, which rests on one cached transport for each isotope. For other
    detectors, and with `at` (pairs of theta and phi), gamma rays are transported afresh. `scheduler` may also be a Dask
    client.
    """
    check_choice("source", options.source, ISOTOPES)
    path, truth_path = (output_path(name, options.force, Record) for name in (options.output, options.truth))
    made, truth = simulated_scan(load_detector(options.detector, options.set), options)
    if truth and truth_path:
        deliver(truth, truth_path)
    return deliver(made, path)
