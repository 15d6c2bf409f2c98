"""The `edge-sdk` command."""

from edge_sdk.cli.group import Commands
from edge_sdk.cli.process import keep_small

main = Commands(
    "edge-sdk",
    "Run a meter that recognises appliances and learns with a fleet.",
    {
        "join": "edge_sdk.cli.join:join",
        "run": "edge_sdk.cli.run:run",
        "teach": "edge_sdk.cli.teach:teach",
        "label": "edge_sdk.cli.label:label",
        "page": "edge_sdk.cli.page:page",
        "status": "edge_sdk.cli.status:status",
        "energy": "edge_sdk.cli.energy:energy",
        "uses": "edge_sdk.cli.uses:uses",
        "tariff": "edge_sdk.cli.tariff:tariff",
        "states": "edge_sdk.cli.states:states",
        "calibrate": "edge_sdk.cli.calibrate:calibrate",
        "doctor": "edge_sdk.cli.doctor:doctor",
        "record": "edge_sdk.cli.record:record",
        "events": "edge_sdk.cli.events:events",
        "image": "edge_sdk.cli.image:image",
        "plugins": "edge_sdk.cli.plugins:plugins",
        "backup": "edge_sdk.cli.backup:backup",
    },
    keep_small,
)
