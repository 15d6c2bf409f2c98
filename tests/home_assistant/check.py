"""Try a running meter against Home Assistant itself, through Mosquitto. It takes minutes, so CI leaves it out.

    python -m tests.home_assistant.check PYTHON

PYTHON is an interpreter that has `homeassistant` and `paho-mqtt`; docs/contributing.md says how to make one.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.processes import mosquitto, running, wait_for
from coordinator.service.broker.embedded import free_port
from edge_sdk.io.mqtt import BrokerAddress, Connection
from tests.fleet_bench import cli

STANDBY_W = 200
ROUNDING_KWH = 5e-5
FLOWS = ("total", "imported", "exported", "generated")


class Home:
    """A power monitor that reports twice a second, the meter that reads it, and Home Assistant."""

    def __init__(self, folder, python, broker):
        self.folder, self.python, self.broker = folder, python, broker
        self.watts = STANDBY_W

    @contextmanager
    def monitor(self):
        stop = threading.Event()

        def report():
            with Connection(self.broker) as connection:
                while not stop.wait(0.5):
                    connection.publish("emon/emonpi/power1", str(self.watts))

        threading.Thread(target=report).start()
        try:
            yield
        finally:
            stop.set()

    @contextmanager
    def meter(self):
        """It ends by being killed, as in a power cut."""
        options = ("--state", self.folder / "meter", "--home-broker", self.broker.url, "--page", "off")
        with running("edge-sdk", "run", "--source", "emonpi:", *options, stderr=None):
            yield

    @contextmanager
    def assistant(self):
        (folder := self.folder / "assistant").mkdir(exist_ok=True)
        (folder / "configuration.yaml").touch()
        words = (Path(__file__).with_name("host.py"), folder, self.broker.port, free_port())
        with running(self.python, *words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=None) as self.host:
            yield
            self.host.communicate(timeout=120)

    def ask(self, *question):
        self.host.stdin.write(json.dumps(question).encode() + b"\n")
        self.host.stdin.flush()
        return json.loads(self.host.stdout.readline())

    def state(self, entity):
        return self.ask("entities").get(entity, [None, None])[1]

    def kwh(self, name):
        """Wait until the energy sensor has a figure, and return it."""
        return float(wait_for(lambda: (state := self.state(energy(name))) and state[0].isdigit() and state))

    def shows(self, *appliances):
        """Wait until these are the only appliances of which Home Assistant keeps any trace."""
        wanted = {f"{name} {what}" for name in appliances for what in ("power", "energy", "running", "cost", "use")}
        house = ("Remainder", "Appliance left on", "Fridge stopped", "Always-on load", *map(str.title, FLOWS))

        def shown():
            return {name for name, _ in self.ask("entities").values() if not name.startswith(house)}

        with suppress(TimeoutError):
            wait_for(lambda: shown() == wanted)
        assert shown() == wanted, shown() ^ wanted

    def command(self, *words):
        return cli("edge-sdk", *words, "--state", self.folder / "meter")

    def draw(self, watts, seconds=12):
        self.watts = watts
        time.sleep(seconds)

    def teach(self, name, watts):
        start = time.strftime("%FT%T")
        self.draw(STANDBY_W + watts, 65)  # Over a minute, so that the separator is shown a real use.
        end = time.strftime("%FT%T")
        self.draw(STANDBY_W, 65)
        self.command("label", "--from", start, "--to", end, name)


def energy(name):
    return f"sensor.appliance_meter_{name}_energy"


def accepted_by_the_energy_settings(home):
    home.kwh("total")
    home.draw(STANDBY_W)
    for name, watts in {"Ketle": 2000, "Heater": 900, "Radiator": 1400, "Toaster": 500}.items():
        home.teach(name, watts)
    home.draw(STANDBY_W + 2000)
    wait_for(lambda: home.state("binary_sensor.appliance_meter_ketle_running") == "on")
    home.draw(STANDBY_W)
    home.draw(STANDBY_W + 1400)
    home.draw(STANDBY_W)
    home.draw(-1500)
    home.draw(STANDBY_W)
    home.shows("Ketle", "Heater", "Radiator", "Toaster")
    assert min(map(home.kwh, ("imported", "exported", "ketle", "radiator"))) > 0
    assert home.state("sensor.appliance_meter_total_price") == "0.3"
    assert float(home.state("sensor.appliance_meter_total_cost")) > 0
    assert home.state("binary_sensor.appliance_meter_fridge_stopped_problem") == "off"
    grid = {
        "type": "grid",
        "flow_from": [
            {"stat_energy_from": energy("imported"), "entity_energy_price": None, "number_energy_price": None}
        ],
        "flow_to": [{"stat_energy_to": energy("exported")}],
        "cost_adjustment_day": 0,
    }
    sources = [grid, {"type": "solar", "stat_energy_from": energy("generated")}]
    devices = [
        {"stat_consumption": energy(name), "stat_rate": f"sensor.appliance_meter_{name}_power"}
        for name in ("ketle", "heater", "remainder", "total")
    ]
    faults = home.ask("energy_settings", {"energy_sources": sources, "device_consumption": devices})
    assert not faults, faults
    wrong = [{"stat_consumption": "sensor.appliance_meter_total_power"}]
    assert home.ask("energy_settings", {"energy_sources": [], "device_consumption": wrong})
    print("the energy settings accept the sensors, and refuse a power sensor put in their place")


def names_put_right(home):
    before = {name: home.kwh(name) for name in ("total", "remainder", "heater")}
    home.command("label", "--rename", "Ketle", "kettle")
    home.shows("kettle", "Heater", "Radiator", "Toaster")
    home.command("label", "--rename", "kettle", "Kettle")
    home.command("label", "--rename", "Radiator", "Heater")
    home.command("label", "--forget", "Toaster")
    home.shows("Kettle", "Heater")
    assert home.kwh("total") >= before["total"] and home.kwh("remainder") >= before["remainder"]
    assert home.kwh("heater") == before["heater"]
    print("a renamed, a merged and a forgotten appliance leave no entity, and no counter falls or jumps")


def no_spike(home, first_kwh):
    def metered():
        return json.loads(home.command("status", "--json"))["lifetime"]["total"] - first_kwh

    least = metered()
    wait_for(lambda: home.kwh("total") - first_kwh > least)
    booked, most = home.ask("booked"), metered() + ROUNDING_KWH
    parts = sum(kwh for name, kwh in booked.items() if name.endswith("_energy") and name not in map(energy, FLOWS))
    assert min(kwh for name, kwh in booked.items() if name.endswith("_energy")) >= 0, booked
    assert least <= booked[energy("total")] <= most and parts <= most, (booked, least, most)
    print(f"it booked {booked[energy('total')]:.4f} kWh over the restarts; the meter, {least:.4f} to {most:.4f}")


def check(home):
    home.command("tariff", "--price", "0.3", "--currency", "€")
    with home.assistant():
        home.ask("entities")
        with home.meter():
            first_kwh = home.kwh("total")
            accepted_by_the_energy_settings(home)
            names_put_right(home)
        wait_for(lambda: home.state(energy("total")) == "unavailable")
        home.command("label", "--rename", "Kettle", "Water boiler")
        with home.meter():
            home.shows("Water boiler", "Heater")
            print("nor does one that was renamed while the meter was stopped")
            no_spike(home, first_kwh)
    with home.meter():
        home.command("label", "--rename", "Heater", "Fan heater")
        time.sleep(12)
        with home.assistant():
            home.shows("Water boiler", "Fan heater")
            print("nor one that was renamed while Home Assistant was stopped")
            home.kwh("total")
            no_spike(home, first_kwh)


def main(python):
    broker = BrokerAddress("127.0.0.1", free_port())
    with tempfile.TemporaryDirectory() as name:
        configuration = Path(name, "mosquitto.conf")
        configuration.write_text(f"listener {broker.port} {broker.host}\nallow_anonymous true\n")
        home = Home(Path(name), python, broker)
        with mosquitto(configuration, broker.port), home.monitor():
            check(home)


if __name__ == "__main__":
    main(*sys.argv[1:])
