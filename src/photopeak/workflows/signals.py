"""A multiplexed readout's own signals, such as the sums of rows and columns, as the patterns that models read."""

from functools import partial

import numpy as np

from photopeak.data.stream import Stream
from photopeak.data.table import Batch, Table
from photopeak.detector.model import Detector


def as_patterns(found: Table | Stream, detector: Detector | None) -> Table | Stream:
    """Light with a value for each signal is spread over the sensors, as the simulator's is. All else is left alone."""
    matrix = detector.readout.matrix if detector else None
    if matrix is None or len(matrix) == matrix.shape[1]:
        return found
    head = (found.first_batch() if isinstance(found, Stream) else found.read(slice(1))) or {}
    if "light" not in head or head["light"].shape[1:] != (len(matrix),):
        return found
    from photopeak.simulation.readout.multiplexer import Multiplexer  # which brings Numba

    multiplexer, inverse = Multiplexer(matrix), np.linalg.pinv(matrix)

    def spread(batch: Batch) -> Batch:
        batch.pop("stamps_ps", None)  # which are the signals', and no sensor's
        # Any light that has these signals gives the same pattern.
        return batch | {"light": multiplexer.patterns(batch["light"] @ inverse.T)}

    stream = Stream.of(found)
    stream.pipe(partial(map, spread))
    return stream
