"""The keys of [timing]. docs/timing.md explains each one."""

from typing import Annotated, Literal

from pydantic import Field

from photopeak.detector.fields import Nanoseconds, Positive, Section

_Picoseconds = Annotated[float, Field(ge=0, le=100_000)]


class Timing(Section):
    """What is left out comes from the library, or from the rest of the description."""

    rise_ps: _Picoseconds | None = None
    decays: Annotated[list[tuple[Nanoseconds, Positive]], Field(min_length=1, max_length=8)] | None = None  # ns, share
    group_index: Annotated[float, Field(ge=1, le=6)] | None = None
    cerenkov: bool = True
    cutoff_nm: Annotated[float, Field(ge=200, le=800)] | None = None  # the crystal absorbs shorter waves

    sptr_ps: _Picoseconds | None = None  # single-photon time resolution, FWHM
    trigger: Literal["leading_edge", "photon"] = "leading_edge"
    threshold_pe: Annotated[float, Field(gt=0, le=1000)] | None = None  # a pulse's height, or which photon
    pulse_rise_ns: Nanoseconds | None = None
    pulse_fall_ns: Annotated[float, Field(ge=0.02, le=1000)] = 10.0  # behind the high-pass filter of a timing branch
    noise_pe: Annotated[float, Field(ge=0, le=100)] | None = None
    lead_ns: Annotated[float, Field(ge=0, le=1000)] = 0.5  # sooner stamps are discarded as dark counts
    window_ns: Annotated[float, Field(ge=0.1, le=1000)] = 3.0
    skew_ps: _Picoseconds = 0.0  # standard deviation over the channels
    walk_ps: _Picoseconds = 0.0  # of the discriminator, for a charge of one photoelectron
    bin_ps: _Picoseconds = 0.0
