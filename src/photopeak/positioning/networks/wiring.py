"""The default network's inputs, and the way from those to its answers. PyTorch or NumPy supplies the layers."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from photopeak._core.any_array import as_type, library_of
from photopeak._core.arrays import Array
from photopeak.positioning.examples import root_shares
from photopeak.positioning.windows import Windows

KNOWS_COMPTON = "knows_compton"  # a parameter that is there if the labels had classes
PARTS = 3  # of the mixture
OFFSET_MM, _LOG_GAIN = 3.0, 0.1  # so that outputs of about 1 have the right size
_BRIGHTEST_SURROUNDINGS = 6.0


def features(windows: Windows, light: Array, anchors: Array, surrounded: bool = True) -> tuple[Array, Array]:
    """The root shares of the window and, on the same scale, of its surroundings; and the window's total."""
    xp, (shares, total) = library_of(light), root_shares(windows.cut(light, anchors))
    if surrounded and windows.detector.readout.is_ring:
        around = xp.sqrt(windows.surroundings(light, anchors).clip(min=0) * (windows.size / total)[:, None])
        shares = xp.concatenate([shares, around.clip(max=_BRIGHTEST_SURROUNDINGS)], axis=1)
    return shares, total


class Answers(NamedTuple):
    """Arrays or tensors."""

    offset: Any
    log_sigma: Any
    log_gain: Any  # keV per count
    log_widening: Any  # from sigma to the 95% interval
    compton_logit: Any
    mixture: Any  # [event, 3 offsets + 3 log widths + weight, part]; learning it improves `offset` too


class Wiring(ABC):
    """A small residual network, on the window round the brightest channel.

    It is told the anchor's kind, which is the same on every facet of a ring. Where a source lit only part
    of a ring, it is also told the column, from which it learns where that source's rays go. Elsewhere it is
    told column 0, "any", and answers from the ring's symmetry.
    """

    # The layers, which are called.
    light: Any
    kind: Any
    column: Any
    inner: Any
    outer: Any
    head: Any
    more: Any
    gain_place: Any
    gain_kind: Any
    gain: Any
    # The constants.
    slot_mean: Any
    log_total_range: Any  # of the training events
    start: Any
    told_column: Any
    kind_of: Any

    @abstractmethod
    def normalised(self, x: Any, dtype: Any) -> Any:
        """Each row with a mean of 0 and a variance of 1."""

    @abstractmethod
    def gelu(self, x: Any) -> Any:
        """It may overwrite `x`."""

    @abstractmethod
    def detached(self, x: Any) -> Any:
        """No gradient passes back through it."""

    @abstractmethod
    def single_precision(self) -> AbstractContextManager[Any]: ...

    def forward(self, shares: Any, total: Any, anchor: Any, tell: Any = 1) -> Answers:
        xp, low, high = library_of(shares), self.log_total_range[0], self.log_total_range[1]
        brightness = xp.log(total).clip(low, high) - high + 1
        x = self.light(xp.concatenate([shares - self.slot_mean, brightness[:, None]], axis=1))
        kind, start, working = self.kind_of[anchor], self.start, x.dtype  # only the running sum needs single precision
        x = x + self.kind(kind)
        x += self.column(self.told_column[anchor] * tell)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            x = x + outer(self.gelu(inner(self.normalised(x, working))))
        with self.single_precision():  # half precision would round to 0.01 mm
            head, more = self.head(as_type(x, "float32")), self.more(as_type(x, "float32"))
            # The gain depends on position alone. Given the brightness too, it would learn to answer with the
            # source's energy, and show a resolution that the light does not have.
            gain = self.gain(xp.tanh(self.gain_place(self.detached(head[:, :3])) + self.gain_kind(kind)))[:, 0]
        return Answers(
            offset=OFFSET_MM * head[:, :3] + start[:3],
            log_sigma=head[:, 3:] + start[3:6],
            log_gain=_LOG_GAIN * gain + start[6],
            log_widening=more[:, :3] + 1,
            compton_logit=more[:, 3],
            mixture=more[:, 4:].reshape(-1, 7, PARTS),
        )


def count_blocks(parameters: dict[str, Array]) -> int:
    return sum(name.startswith("inner.") for name in parameters) // 2
