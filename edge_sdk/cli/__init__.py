"""The `edge-sdk` command. Each module here is one subcommand, which parses and prints: the work is in `app`."""

from edge_sdk.cli.group import Commands
from edge_sdk.cli.process import keep_small

_SUMMARIES = {
    "join": "Join a fleet.",
    "run": "Recognise appliances and count their energy.",
    "teach": "Teach the meter an appliance by switching it on and off.",
    "label": "List past events, and give, correct or take back names.",
    "page": "Serve the page of a meter that is not running.",
    "status": "Show what is on, what the meter knows, and what it waits for.",
    "energy": "Show or export the kWh of each appliance, and their cost if a tariff is set.",
    "uses": "List each use of an appliance, with its kWh and cost.",
    "tariff": "Show or set what electricity costs.",
    "states": "Find appliances in a file of time and watts.",
    "calibrate": "Measure gain, offset, phase and polarity against a known load.",
    "doctor": "Find what is wrong, from the clamp to the fleet.",
    "record": "Save a live source as a data set.",
    "events": "List the switching events in recordings.",
    "image": "Draw the V-I or MTF image of each appliance in a data set.",
    "plugins": "List the installed plug-ins, and check that they load.",
    "backup": "Copy the meter's state, while it runs.",
}
_TABLE = {name: (f"edge_sdk.cli.{name}:{name}", summary) for name, summary in _SUMMARIES.items()}
main = Commands("edge-sdk", "Run a meter that recognises appliances and learns with a fleet.", _TABLE, keep_small)
