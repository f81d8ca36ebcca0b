import numpy as np
import pytest

import photopeak


def test_petsird_keeps_the_energy_cut_and_spreads_a_long_block_over_its_time(tmp_path):
    events = photopeak.simulate("block", "point:0,0,0", 2000, optics="none")
    lines = photopeak.convert(events, pairs=True, threshold_kev=405)
    untimed = photopeak.Lines({"endpoints": lines["endpoints"]}, lines.info | {"seconds": 10})
    photopeak.convert(untimed, output=tmp_path / "a.petsird", pixel_mm=5)
    back = photopeak.load(tmp_path / "a.petsird")
    assert back.acquisition.lowest_kev == 405
    assert np.quantile(back["time_ns"], [0.25, 0.5]) == pytest.approx([2.5e9, 5e9], rel=0.02)
