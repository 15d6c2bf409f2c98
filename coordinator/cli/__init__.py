"""The `fedcoord` command."""

from edge_sdk.cli.group import Commands

main = Commands(
    "fedcoord",
    "Coordinate a fleet of meters, or run experiments on one machine.",
    {
        "demo": "coordinator.cli.demo:demo",
        "serve": "coordinator.cli.serve:serve",
        "first-day": "coordinator.cli.first_day:first_day",
        "invite": "coordinator.cli.invite:invite",
        "countersign": "coordinator.cli.countersign:countersign",
        "meters": "coordinator.cli.meters:meters",
        "revoke": "coordinator.cli.invite:revoke",
        "status": "coordinator.cli.status:status",
        "vocabulary": "coordinator.cli.vocabulary:vocabulary",
        "models": "coordinator.cli.models:models",
        "rollback": "coordinator.cli.models:rollback",
        "rebuild": "coordinator.cli.models:rebuild",
        "distill": "coordinator.cli.distill:distill",
        "broker-config": "coordinator.cli.broker_config:broker_config",
        "backup": "coordinator.cli.backup:backup",
        "standby": "coordinator.cli.standby:standby",
        "simulate": "coordinator.cli.simulate:simulate",
        "experiment": "coordinator.cli.experiment:experiment",
    },
)
