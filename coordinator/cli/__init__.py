"""The `fedcoord` command. Each module here parses one command's options and prints; the work is in the layers below.

A command imports what it needs inside its function, so that `--help` and `status` load neither torch nor the methods.
A command that changes the store prints its result after closing it, which waits for a standby to have the change.
Start with `serve`. `options` and `tables` hold what several commands share.
"""

from edge_sdk.cli.group import Commands

main = Commands(
    "fedcoord",
    "Coordinate a fleet of meters, or run experiments on one machine.",
    {
        "demo": ("coordinator.cli.demo:demo", "Watch a fleet learn through a real broker."),
        "serve": ("coordinator.cli.serve:serve", "Run the coordinator, with its broker and its page."),
        "first-day": ("coordinator.cli.first_day:first_day", "Build or score the models that ship with a meter."),
        "invite": ("coordinator.cli.invite:invite", "Print an invite, by which one meter can join."),
        "countersign": (
            "coordinator.cli.countersign:countersign",
            "Sign invites with an enrolment key that the coordinator lacks.",
        ),
        "meters": ("coordinator.cli.meters:meters", "List the meters and the open invites."),
        "revoke": ("coordinator.cli.invite:revoke", "Shut out a meter, or void an invite, by its id or name."),
        "status": ("coordinator.cli.status:status", "Show the meters, the last rounds, and what the fleet waits for."),
        "vocabulary": (
            "coordinator.cli.vocabulary:vocabulary",
            "List the appliances that the fleet learns, or add one.",
        ),
        "models": (
            "coordinator.cli.models:models",
            "List the model versions, with their scores on the validation set and in the homes.",
        ),
        "rollback": ("coordinator.cli.models:rollback", "Go back to an earlier model, or drop one round's sums."),
        "rebuild": ("coordinator.cli.models:rebuild", "Start a method afresh, in a new epoch."),
        "distill": ("coordinator.cli.distill:distill", "Train the encoder and the student on what the fleet knows."),
        "broker-config": (
            "coordinator.cli.broker_config:broker_config",
            "Write this fleet's configuration for Mosquitto or a NATS cluster.",
        ),
        "backup": ("coordinator.cli.backup:backup", "Copy the coordinator's state, while it runs."),
        "standby": (
            "coordinator.cli.standby:standby",
            "Set up a second coordinator, which takes over if this one dies.",
        ),
        "simulate": ("coordinator.cli.simulate:simulate", "Run many simulated meters against a fleet."),
        "experiment": (
            "coordinator.cli.experiment:experiment",
            "Compare methods on a data set, through the real protocol in memory.",
        ),
    },
)
