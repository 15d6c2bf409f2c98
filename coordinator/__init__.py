"""The coordinator: enrolment, rounds, models, distillation and experiments."""

from typing import TYPE_CHECKING

from firmware_bridge.core.lazy import on_demand

if TYPE_CHECKING:
    from coordinator.config.settings import FleetSettings
    from coordinator.research.experiment.plan import Plan
    from coordinator.research.experiment.run import run_experiment
    from coordinator.research.experiment.study import Runner
    from coordinator.research.experiment.text import as_text
    from coordinator.research.simulation.local import LocalFleet
    from coordinator.service.process import Service

__all__ = ["FleetSettings", "LocalFleet", "Plan", "Runner", "Service", "as_text", "run_experiment"]

if not TYPE_CHECKING:
    __getattr__ = on_demand(__name__)
