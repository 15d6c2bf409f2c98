"""What a running meter has to tell unasked: the uses that have just ended, and what is worth knowing."""

import math

from edge_sdk.app.alerts import Alert, alerts
from edge_sdk.app.household import Household
from edge_sdk.app.uses import DAY_MIN, Use, newest_first
from firmware_bridge.core.names import name_key

_USES_EVERY_S, _ALERTS_EVERY_S = 30.0, 600.0
_NEWS_S = 3600.0  # A use that ended earlier, and is found only by hindsight or by a new label, is no news.


class News:
    """Tells of each use once, even where hindsight later moves its start or its end."""

    def __init__(self, household: Household) -> None:
        self.alerts: list[Alert] = []
        """As they stood at the last look."""
        self._household, self._began_s = household, household.now()
        self._told_s: dict[str, float] = {}
        """When each appliance's last told use ended, by `name_key`."""
        self._uses_s = self._alerts_s = -math.inf

    def look(self, steady_s: float) -> list[Use]:
        """Bring `alerts` up to date when that is due, and return the uses that have ended since the last look."""
        if steady_s - self._alerts_s >= _ALERTS_EVERY_S:
            self._alerts_s, self.alerts = steady_s, alerts(self._household)
        if steady_s - self._uses_s < _USES_EVERY_S:
            return []
        self._uses_s, now_s, ended = steady_s, self._household.now(), []
        for use in reversed(list(newest_first(self._household, now_s - 60 * DAY_MIN, now_s))):
            end_s, key = use.start_s + use.length_s, name_key(use.appliance)
            is_new = end_s > max(self._began_s, now_s - _NEWS_S) and use.start_s >= self._told_s.get(key, 0.0)
            if use.is_over and is_new:
                self._told_s[key] = end_s
                ended.append(use)
        return ended
