"""A rotating stage's log: where the source was, and when."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.scan import angle_between_deg, unit_vectors
from photopeak.formats.base.delimited import DelimitedText
from photopeak.formats.base.names import all_names, find_columns, note_left_out, plain_name

_COLUMNS = {
    "theta_deg": ("theta_deg", "theta"),
    "phi_deg": ("phi_deg", "phi"),
    "start_s": ("start_s", "time_s", "t_s"),
    "stop_s": ("stop_s", "end_s"),
    "seconds": ("seconds", "exposure_s", "duration_s"),
}
_STILL_DEG = 0.1  # an encoder's readings jitter


class Dwells(NamedTuple):
    """The stretches in which the stage stood still, in the order of their times."""

    theta_deg: Array
    phi_deg: Array
    start_s: Array
    stop_s: Array  # infinite if the log does not say when the last one ended


def read_stage_log(path: Path) -> Dwells:
    """A row is one dwell, to its `stop_s` or to the next row. Where angles repeat, rows are readings of the stage."""
    text = DelimitedText(path, headings=all_names(_COLUMNS))
    names = list(map(plain_name, text.names or []))
    places = {ours: names.index(name) for ours, name in find_columns(_COLUMNS, names).items()}
    if absent := [name for name in ("start_s", "theta_deg", "phi_deg") if name not in places]:
        raise InputError(f"{path} has no column {absent[0]}. Name its columns start_s, stop_s, theta_deg and phi_deg.")
    note_left_out({}, path, (name for k, name in enumerate(names) if k not in places.values()))
    lines, values = map(np.concatenate, zip(*text.blocks(list(places.values())), strict=True))
    columns = dict(zip(places, values.T, strict=True))

    def refuse(wrong: Array, message: str) -> None:
        if wrong.any():
            raise InputError(f"{path}, line {lines[wrong.argmax()]}: {message}")

    refuse(~np.isfinite(values).all(axis=1), "a value is missing. Mend the row.")
    theta, phi, start = columns["theta_deg"], columns["phi_deg"], columns["start_s"]
    refuse(np.diff(start, prepend=-np.inf) <= 0, "time does not advance. Sort the rows by time.")
    following = np.append(start[1:], np.inf)
    if "stop_s" in columns or "seconds" in columns:
        stop = columns["stop_s"] if "stop_s" in columns else start + columns["seconds"]
        refuse((stop <= start) | (stop > following + 1e-6), "it ends before it starts, or after the next. Mend it.")
        return Dwells(theta, phi, start, np.minimum(stop, following))
    directions = unit_vectors(theta, phi)
    is_still = angle_between_deg(directions[1:], directions[:-1]) < _STILL_DEG
    # A list of moves has repeats too, at the pole, but most of its rows lead somewhere new.
    if not len(is_still) or is_still.mean() < 0.5:
        return Dwells(theta, phi, start, following)
    first, last = np.flatnonzero(np.diff(is_still, prepend=False, append=False)).reshape(-1, 2).T
    creeping = np.zeros(len(start), bool)
    creeping[first] = angle_between_deg(directions[first], directions[last]) > 10 * _STILL_DEG
    refuse(creeping, "from here on the stage never stands still. Give each direction's start_s and stop_s.")
    middle = (first + last) // 2
    return Dwells(theta[middle], phi[middle], start[first], start[last])
