"""However a hit list is ordered or split, `histogram` counts what it would from the light patterns."""

import numpy as np
import pytest

import photopeak


@pytest.mark.parametrize("key", ["event_id", "time_ns"])
@pytest.mark.parametrize("form", ["in order", "shuffled", "two files"])
def test_hits_give_the_counts_of_their_patterns(tmp_path, key, form):
    rng, events = np.random.default_rng(0), 80_000
    bar, depth = rng.integers(4, size=events), rng.random(events) - 0.5
    hits = {
        key: np.arange(events).repeat(2) * 1000,
        "module": rng.integers(2, size=events).repeat(2),
        "channel": np.column_stack([bar, bar + 4]).ravel(),
        "charge": (rng.normal(50, 3, (events, 1)) * np.exp(np.outer(depth, [-1, 1]))).ravel(),
    }
    rows = rng.permutation(2 * events) if form == "shuffled" else np.arange(2 * events)
    files = [tmp_path / f"{k}.npz" for k in range(1 + (form == "two files"))]
    for file, part in zip(files, np.split(rows, len(files)), strict=True):
        np.savez(file, **{name: column[part] for name, column in hits.items()})
    options = {"isotope": "Cs-137", "ends": 2, "dead_time_ns": 0}
    direct, by_patterns = (photopeak.histogram(*x, **options) for x in (files, [photopeak.convert(*files)]))
    assert direct.counts.shape == (2, 4, 5) and direct.info["events"] == events
    assert np.array_equal(direct.counts, by_patterns.counts)
