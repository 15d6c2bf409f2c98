"""A trial's models against its test sets, as confusion matrices."""

from collections.abc import Sequence

import numpy as np

from coordinator.research.experiment.deal import Deal
from coordinator.research.experiment.training import Seat
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.scores import UNNAMED, predictions


class Marker:
    """Each method returns, for each group, a matrix for each block of rows. Together they add up to the fleet's.

    `blocks` has a number for each row of the corpus. By default all rows are one block.
    """

    def __init__(self, deal: Deal, seats: Sequence[Seat], classes: int, blocks: Array | None = None) -> None:
        self._deal, self._seats = deal, seats
        self._blocks = np.zeros_like(deal.y) if blocks is None else blocks
        self._shape = (int(self._blocks.max()) + 1, classes, classes + 1)

    def personal(self) -> Arrays:
        """Test each meter on its own test rows."""
        found = self._nothing()
        for group, seat, rows in zip(self._deal.groups, self._seats, self._deal.partition.own_test, strict=True):
            if len(rows):
                found[group] += self._confusion(seat, seat.personal, rows)
        return found

    def pooled(self) -> Arrays:
        """Test each meter on all test rows. A house that took no part has no personal state."""
        partition = self._deal.partition
        return self._mean_over_meters(partition.test, newcomer=bool(len(partition.held_out)))

    def validation(self) -> Arrays:
        """Test on the coordinator's validation set, which is no meter's."""
        return self._mean_over_meters(self._deal.partition.validation, newcomer=True)

    def _mean_over_meters(self, rows: Array, newcomer: bool) -> Arrays:
        found, shared = self._nothing(), dict[object, Array]()
        for group, seat in zip(self._deal.groups, self._seats, strict=True):
            if (model := (seat.fleet, seat.group)) not in shared and (newcomer or not seat.personal):
                shared[model] = self._confusion(seat, {}, rows)
            # Where a method leaves no model for a newcomer, as FedMD does, the meters' own models stand in.
            if not seat.personal or (newcomer and shared[model][..., :UNNAMED].any()):
                found[group] += shared[model]
            else:
                found[group] += self._confusion(seat, seat.personal, rows)
        return {group: counts / len(self._seats) for group, counts in found.items()}

    def _confusion(self, seat: Seat, personal: Arrays, rows: Array) -> Array:
        probabilities = seat.learner.predict(self._deal.x[seat.group][rows], personal)
        counts = np.zeros(self._shape)
        np.add.at(counts, (self._blocks[rows], self._deal.y[rows], predictions(probabilities)), 1)
        return counts

    def _nothing(self) -> Arrays:
        return {group: np.zeros(self._shape) for group in self._deal.fleet.groups}
