"""What the jobs of one method share."""

from coordinator.config.settings import Rules
from coordinator.rounds.batches import Batches
from coordinator.rounds.global_model import GlobalModel
from coordinator.rounds.sessions import Sessions
from coordinator.rounds.suspects import Suspects
from coordinator.store import FleetStore


class MethodContext:
    """A restart forgets the suspects and the fault, and finds them again if they persist."""

    def __init__(self, model: GlobalModel, store: FleetStore, sessions: Sessions, rules: Rules) -> None:
        self.model, self.store, self.sessions, self.rules = model, store, sessions, rules
        self.suspects = Suspects(rules.min_meters, rules.bench_s)
        self.scoring_suspects = Suspects(rules.min_meters, rules.bench_s)
        """Those among whom one has spoilt a sum of scores. They still train."""
        self.fault = ""
        """What is wrong on the coordinator's own side, until a round does good again."""
        self.active: set[int] = set()
        """The numbers of the jobs that have called meters, and have not ended."""
        self._batches: Batches | None = None

    @property
    def scoring(self) -> bool:
        """Whether meters score each new model. With noise they do not: the budget is better spent on training."""
        return self.rules.scoring and not self.model.method.private

    @property
    def batches(self) -> Batches:
        """Those of the present epoch."""
        epoch = self.model.progress.epoch
        if self._batches is None or self._batches.epoch != epoch:
            self._batches = Batches(self.store.db, self.model.name, epoch, self.rules.min_meters, self.active)
        return self._batches

    def reload(self) -> None:
        """Forget what a transaction that was rolled back has left in memory."""
        self._batches = None
        self.model.load()
