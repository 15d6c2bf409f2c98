"""What a series' name says that it is. The words are those of meters and portals in a dozen languages.

`choice` picks the total by it, `kinds` weighs it against the values, and MQTT fields are judged by it too.
"""

import re
from dataclasses import dataclass
from typing import Literal

from firmware_bridge.datasets.text.headings import Unit, words

Role = Literal["total", "import", "export", "generation", "battery", "extreme", "foreign", ""]


def _any_of(spaced: str) -> frozenset[str]:
    return frozenset(spaced.split())


_POWER = _any_of("power pwr p wattage demand load leistung wirkleistung puissance vermogen potencia potenza effekt")
_ENERGY = _any_of("energy energie energiemenge energia energi arbeit volume pt")
_COUNTER = _any_of("counter cumulative lifetime zahlerstand meterstand odometer")
_USE = _any_of(
    "use used usage consumption consumed verbrauch stromverbrauch gesamtverbrauch hausverbrauch verbruik "
    "consommation consumo forbruk forbrug forbrukning kulutus"
)
_HOUSE = _any_of("aggregate agg total totaal gesamt sum mains main house home household whole site global haus")
_GRID = _any_of("grid net netz")
_VALUE = _any_of(
    "value values val state reading readings read wert messwert valeur waarde valor mean avg average first last "
    "quantity amount menge mængde maara"
)
_FILLER = _VALUE | _any_of(
    "sensor meter smart active act real electric electrical electricity elec strom interval current currently "
    "instantaneous now curr of the per half hour hh period daily monthly"
)
_OF_A_TOTAL = _POWER | _ENERGY | _COUNTER | _USE | _HOUSE | _GRID | _FILLER
_IMPORT = _any_of(
    "import imported offtake afname bezug netzbezug bezogen delivered purchased levering prelevement soutiree"
)
_EXPORT = _any_of(
    "export exported returned ret return injection injectie einspeisung netzeinspeisung teruglevering received "
    "sold surplus feedin vertida eingespeist"
)
_GENERATION = _any_of("solar pv generation generated gen production produced erzeugung opwek produktion yield")
_BATTERY = _any_of("battery batteries powerwall batterie batterij akku storage")
CHARGING = _any_of("charge charged charging stored in to ladung laden geladen")
DISCHARGING = _any_of("discharge discharged discharging out from entladung entladen ontladen")
_ROLES: dict[Role, frozenset[str]] = {
    "battery": _BATTERY,
    "export": _EXPORT,
    "import": _IMPORT,
    "generation": _GENERATION,
}
_APPLIANCE = _any_of("pump thermal heater charger socket sockets")
"""These make an appliance of a name such as `solar_pump` or `battery_charger`."""
_EXTREME = _any_of("max min maximum minimum limit forecast")
_TARIFF = _any_of(
    "t1 t2 t3 t4 tariff tarif tarief rate day night peak off offpeak on mid shoulder low high normal ht nt hp hc "
    "weekend normaal laag hoog dag nacht tag dal piek jour nuit"
)
_PHASE = _any_of("l1 l2 l3 phase leg fase")
_NUMBERING = _any_of("1 2 3 a b c")
_NEVER_POWER = _any_of(
    "cost costs price charge kosten preis prijs cout reactive blindleistung apparent factor carbon emissions "
    "euro eur ausstoss"
)
_NOT_POWER = _any_of(
    "voltage volt spannung tension intensity amperage frequency freq temp temperature temperatur humidity "
    "soc rssi pf dpf apf id dataid issues unnamed quality status flag duration seconds minutes count"
)
_NOT_POWER_ALONE = _any_of("v u i f q s qt st current strom index table row no gas water year month day hour tariff")
_REGISTER = re.compile(r"(?<![\d.])([12])[._]([78])[._](\d)(?!\d)")
"""An OBIS code: 1 is import and 2 export, 7 is power and 8 a counter, and the last digit is the tariff."""
_PHRASES = {r"from grid": "import", r"(?:to|into) grid|feed in": "export"}


@dataclass(frozen=True)
class Meaning:
    """What can be told from a name and its unit."""

    role: Role
    """`extreme` is a maximum or a minimum, and `foreign` neither power nor energy. Empty is perhaps an appliance."""
    part: frozenset[str]
    """The words that make it one tariff or one phase of a whole."""
    stem: frozenset[str]
    """The other words, which the parts of one whole share."""

    @property
    def says_power(self) -> bool:
        """Whether the name is that of a power."""
        return bool(self.stem & (_POWER | {"aggregate", "mains"})) and not self.says_energy

    @property
    def says_energy(self) -> bool:
        """Whether the name is that of an energy."""
        return bool(self.stem & (_ENERGY | _COUNTER))

    @property
    def says_counter(self) -> bool:
        """Whether the name is that of a running total."""
        return bool(self.stem & _COUNTER)

    @property
    def says_use(self) -> bool:
        """Whether the name is a word like consumption, which people use for both power and energy."""
        return bool(self.stem & _USE)

    @property
    def unknown_words(self) -> frozenset[str]:
        """The words that are in no vocabulary here. They may name the house, but also a further tariff."""
        return self.stem - _OF_A_TOTAL - _IMPORT - _EXPORT - _GENERATION

    @property
    def at_the_grid(self) -> bool:
        """Whether it is measured where the house meets the grid, and so is net of any generation."""
        return self.role == "import" or bool(self.stem & _GRID)

    @property
    def is_plainly_a_part(self) -> bool:
        """Whether it is surely a tariff or a phase. `power1` and `power2` may be any two things."""
        return bool(self.part - _NUMBERING or (self.part and (self.at_the_grid or self.stem & {"mains", "main"})))


def meaning_of(name: str, unit: Unit | None) -> Meaning:
    """Return what a series of this name and unit is."""
    spaced = " ".join(words(_register_in_words(name)))
    for phrase, word in _PHRASES.items():
        spaced = re.sub(rf"\b(?:{phrase})\b", word, spaced)
    said = frozenset(spaced.split())
    part = said & (_TARIFF | _PHASE | _NUMBERING)
    return Meaning(_role(said, said - part, unit), part, said - part)


def is_plain_value(name: str) -> bool:
    """Whether a column's name says no more than that it holds the values."""
    return set(words(name)) <= _VALUE | {"volume"}


def _register_in_words(name: str) -> str:
    if not (code := _REGISTER.search(name)):
        return name
    direction = "import" if code[1] == "1" else "export"
    kind = "power" if code[2] == "7" else "energy"
    return f"{direction} {kind} t{code[3]}".removesuffix(" t0")


def _role(said: frozenset[str], stem: frozenset[str], unit: Unit | None) -> Role:
    if unit is None:
        of_current = "current" in said and not said & (_POWER | _ENERGY | _USE | _IMPORT | _EXPORT)
        if of_current or said & _NOT_POWER or (len(said) == 1 and said <= _NOT_POWER_ALONE):
            return "foreign"
    elif unit.quantity not in ("power", "energy"):
        return "foreign"
    is_power = unit.quantity == "power" if unit else bool(said & _POWER)
    never_power = _NEVER_POWER - {"charge"} if unit else _NEVER_POWER  # In kWh, a charge is a battery's and no fee.
    if said & never_power or ("gas" in said and not is_power and unit):
        return "foreign"
    if said & _EXTREME or (is_power and said & {"peak", "high", "low"}):
        return "extreme"
    if said & _APPLIANCE:
        return ""
    for role, vocabulary in _ROLES.items():
        if said & vocabulary:
            return role
    return "total" if stem <= _OF_A_TOTAL or stem & {"mains", "aggregate"} else ""
