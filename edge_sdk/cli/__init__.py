"""The `edge-sdk` command. Each module here is one subcommand, which parses and prints: the work is in `app`."""

from edge_sdk.cli.group import Commands
from edge_sdk.cli.process import keep_small

main = Commands(
    "edge-sdk",
    "Run a meter that recognises appliances and learns with a fleet.",
    {
        "join": ("edge_sdk.cli.join:join", "Join a fleet."),
        "run": ("edge_sdk.cli.run:run", "Recognise appliances and count their energy."),
        "teach": ("edge_sdk.cli.teach:teach", "Teach the meter an appliance by switching it on and off."),
        "label": ("edge_sdk.cli.label:label", "List past events, and give, correct or take back names."),
        "page": ("edge_sdk.cli.page:page", "Serve the page of a meter that is not running."),
        "status": ("edge_sdk.cli.status:status", "Show what is on, what the meter knows, and what it waits for."),
        "energy": (
            "edge_sdk.cli.energy:energy",
            "Show or export the kWh of each appliance, and their cost if a tariff is set.",
        ),
        "uses": ("edge_sdk.cli.uses:uses", "List each use of an appliance, with its kWh and cost."),
        "tariff": ("edge_sdk.cli.tariff:tariff", "Show or set what electricity costs."),
        "states": ("edge_sdk.cli.states:states", "Find appliances in a file of time and watts."),
        "calibrate": (
            "edge_sdk.cli.calibrate:calibrate",
            "Measure gain, offset, phase and polarity against a known load.",
        ),
        "doctor": ("edge_sdk.cli.doctor:doctor", "Find what is wrong, from the clamp to the fleet."),
        "record": ("edge_sdk.cli.record:record", "Save a live source as a data set."),
        "events": ("edge_sdk.cli.events:events", "List the switching events in recordings."),
        "image": ("edge_sdk.cli.image:image", "Draw the V-I or MTF image of each appliance in a data set."),
        "plugins": ("edge_sdk.cli.plugins:plugins", "List the installed plug-ins, and check that they load."),
        "backup": ("edge_sdk.cli.backup:backup", "Copy the meter's state, while it runs."),
    },
    keep_small,
)
