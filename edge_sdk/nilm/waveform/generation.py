"""What a net meter can tell of solar panels or a battery that have no clamp of their own.

Once the house has exported, the loads may draw more than the meter shows, and a smooth change in a pure sine counts as
generation. A reversed clamp looks like export too, so the house must also have imported, or a cloud must have passed.
"""

import math
import statistics
from collections.abc import Mapping
from typing import Any

_EXPORT_W = 30.0
_REMEMBERED_S = 14 * 86_400.0  # Panels can go this long in winter without an export.
_INFERRED_S = 2 * 3600.0  # Without an export to prove it, a generator is believed in for only this long.
_DIP_W, _DIP_S = 200.0, 900.0  # After the background has sunk this far, clouds are expected for this long.
_HOURS = 24  # Over which the background at night is estimated.


class HiddenGeneration:
    """Watches the metered power and the background, which is what the running loads leave of it."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._since_export_s: float = saved.get("since_export_s", _REMEMBERED_S)
        self._genuine: bool = saved.get("genuine", False)
        """Whether the house has imported, or a cloud has passed. Until then the clamp may be reversed."""
        self._lowest_w: list[float] = list(saved.get("lowest_w", ()))
        """The lowest background in each of the last hours."""
        self.most_w: float = saved.get("most_w", 0.0)
        """The most that the generators are known to have supplied."""
        self.base_w = 0.0
        """The background when nothing is generated, or 0 until a night has shown it."""
        self._reversed = False
        self._hour_s, self._hour_w = 0.0, math.inf
        self._dip_s, self._before_dip_w = 0.0, 0.0
        self._estimate_base()

    def saved(self) -> dict[str, Any]:
        """Return plain values from which it can go on."""
        since_s, most_w = self._since_export_s // 3600 * 3600, round(self.most_w, -2)
        return {"since_export_s": since_s, "genuine": self._genuine, "lowest_w": self._lowest_w, "most_w": most_w}

    @property
    def generates(self) -> bool:
        """Whether the loads may draw more than the meter shows."""
        return self._since_export_s < _REMEMBERED_S and (self._genuine or not self._reversed)

    @property
    def clouds(self) -> bool:
        """Whether a generator may be moving the power, also in a house that uses all it makes."""
        return self._since_export_s < _REMEMBERED_S or self._dip_s > 0

    @property
    def ceiling_w(self) -> float:
        """The highest that the background gets under the darkest cloud."""
        return max(self.base_w, self._before_dip_w if self._dip_s > 0 else 0.0)

    def read(self, power_w: float, background_w: float, duration_s: float) -> None:
        """Take in a reading in a steady state."""
        self._since_export_s = 0.0 if power_w < -_EXPORT_W else self._since_export_s + duration_s
        self._genuine |= power_w > _EXPORT_W / 3
        self._dip_s -= duration_s
        if self.generates:
            self.most_w = max(self.most_w, self.base_w - background_w)
        self._hour_s, self._hour_w = self._hour_s + duration_s, min(self._hour_w, background_w)
        if self._hour_s >= 3600:
            self._lowest_w = [*self._lowest_w, self._hour_w][-_HOURS:]
            self._hour_s, self._hour_w = 0.0, math.inf
            self._estimate_base()

    def brighten(self, from_w: float, to_w: float) -> None:
        """Note that the background has glided down in a pure sine, which no running load explains."""
        self._genuine |= (from_w - to_w > _DIP_W and not self._reversed) or self._dip_s > 0
        if from_w - to_w > _DIP_W:
            self._before_dip_w = max(from_w, self._before_dip_w if self._dip_s > 0 else from_w)
            self._dip_s = _DIP_S
        if to_w < -_EXPORT_W:  # A battery hides its work from the meter, but not from the sum of the loads.
            self._since_export_s = min(self._since_export_s, _REMEMBERED_S - _INFERRED_S)

    def fall_from_nowhere(self, watts: float) -> None:
        """Note a fall that ended no run. Under a reversed clamp every first switch-on is one."""
        self._reversed |= watts > _EXPORT_W

    def _estimate_base(self) -> None:
        self.base_w = statistics.median([watts for watts in self._lowest_w if watts > 0] or [0.0])
