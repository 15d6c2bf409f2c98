"""Files laid out as makers and portals export them. Each holds the same two days, so each must give the same kWh."""

import csv
import shlex
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from click.testing import CliRunner

from edge_sdk.cli.events import events
from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets import Selection, open_dataset

START = datetime(2025, 3, 14, tzinfo=timezone.utc)
MINUTES = np.arange(2 * 1440)
WATTS = 300 + 100 * (MINUTES % 50 < 20) + 1800 * (MINUTES % 360 // 20 == 7) + MINUTES * 7 % 13 // 6
KWH = WATTS.sum() / 60_000


class Row:
    def __init__(self, minute, step):
        self.t, self.end = (START + timedelta(minutes=at) for at in (minute, minute + step))
        self.last = self.end - timedelta(minutes=1)
        self.iso, self.unix = f"{self.t:%Y-%m-%dT%H:%M:%SZ}", int(self.t.timestamp())
        self.w = round(float(WATTS[minute : minute + step].mean()), 2)
        self.kw, self.wh = round(self.w / 1000, 5), round(self.w * step / 60, 3)
        self.kwh, self.count = round(self.wh / 1000, 6), round(WATTS[:minute].sum() / 60_000, 4)
        self.today = round(WATTS[minute // 1440 * 1440 : minute].sum() / 60_000, 4)
        self.night = self.t.hour < 7


def table(header, step, line, newest_first=False, footer=""):
    lines = [line(Row(minute, step)) for minute in range(0, len(MINUTES), step)]
    return "\n".join([header, *(lines[::-1] if newest_first else lines), footer])


def comma(number):
    return str(number).replace(".", ",")


def across(header, first_cells, step, per_row):
    kwh = [str(Row(minute, step).kwh) for minute in range(0, len(MINUTES), step)]
    rows = [f"{cells},{','.join(kwh[at * per_row :][:per_row])}" for at, cells in enumerate(first_cells)]
    return "\n".join([header, *rows])


def clocks(step, first=0):
    return ",".join(f"{minute // 60:02}:{minute % 60:02}" for minute in range(first, 1440 + first, step))


LAYOUTS = {
    "a date and a time kept as text": lambda: table(
        "Date;Time;Power (W)", 15, lambda r: f'="{r.t:%d/%m/%Y}";="{r.t:%H:%M}";{comma(r.w)}'
    ),
    "times kept as text for a spreadsheet": lambda: table(
        " ;Total consumption / Mean values [W]  ", 15, lambda r: f'="{r.t:%d/%m/%Y %H:%M}";{comma(r.w)}'
    ),
    "esb": lambda: table(
        "MPRN,Meter Serial Number,Read Value,Read Type,Read Date and End Time",
        30,
        lambda r: (
            f"10000000001,31000001,{r.kw},Active Import Interval (kW),{r.end:%d-%m-%Y %H:%M}\n"
            f"10000000001,31000001,0.000,Active Export Interval (kW),{r.end:%d-%m-%Y %H:%M}"
        ),
        newest_first=True,
    ),
    "smart meter texas": lambda: table(
        "ESIID,USAGE_DATE,REVISION_DATE,USAGE_START_TIME,USAGE_END_TIME,USAGE_KWH,ESTIMATED_ACTUAL,"
        "CONSUMPTION_SURPLUSGENERATION",
        15,
        lambda r: "\n".join(
            f"'1044372,{r.t:%m/%d/%Y},03/17/2025 07:{r.t:%d}:11, {r.t:%H:%M}, {r.end:%H:%M},{kwh},A,{what}"
            for kwh, what in ((r.kwh, "Consumption"), (0, "Surplus Generation"))
        ),
    ),
    "pg&e with solar": lambda: table(
        'Name,A PERSON\nAddress,"1 ROAD, TOWN"\nAccount Number,1234567890\n\n'
        "TYPE,DATE,START TIME,END TIME,IMPORT (kWh),EXPORT (kWh),COST,NOTES",
        15,
        lambda r: f"Electric usage,{r.t:%Y-%m-%d,%H:%M},{r.last:%H:%M},{r.kwh},{0.05 * (r.t.hour == 12)},$0.10,",
    ),
    "sce ranges": lambda: table(
        'Energy Usage Information\n"For location: 1 ROAD"\n\nEnergy consumption time period,Usage(Real energy in '
        "kilowatt-hours),Reading quality",
        60,
        lambda r: f'"{r.t:%Y-%m-%d %H:%M:%S} to {r.end:%Y-%m-%d %H:%M:%S}","{r.kwh}",""',
    ),
    "clock ranges": lambda: table(
        "Datum;Zeit;Verbrauch [kWh]", 15, lambda r: f"{r.t:%d.%m.%Y;%H:%M}-{r.end:%H:%M};{comma(r.kwh)}"
    ),
    "enedis": lambda: table(
        "Identifiant PRM;Type de donnees;Date de debut;Date de fin;Grandeur physique;Unite;Pas en minutes\n"
        "12345678901234;Courbe de charge;14/03/2025;16/03/2025;Energie active;W;\nHorodate;Valeur",
        30,
        lambda r: f"{r.end:%Y-%m-%dT%H:%M:%S}+00:00;{r.w}",
    ),
    "datadis": lambda: table(
        "CUPS;Fecha;Hora;Consumo_kWh;Metodo_obtencion",
        60,
        lambda r: f"ES0021000000000001AA;{r.t:%d/%m/%Y};{r.t.hour + 1};{comma(r.kwh)};R",
    ),
    "datadis until 24:00": lambda: table(
        '"cups";"fecha";"hora";"consumo_kWh";"metodoObtencion"',
        60,
        lambda r: f'"ES0021";"{r.t:%Y/%m/%d}";"{r.t.hour + 1:02}:00";"{comma(r.kwh)}";"Real"',
    ),
    "elhub": lambda: table(
        "Fra;Til;KWH 60 Forbruk;Kvalitet",
        60,
        lambda r: f"{r.t:%d.%m.%Y %H:%M};{r.end:%d.%m.%Y %H:%M};{comma(r.kwh)};Målt",
    ),
    "fingrid": lambda: table(
        "Mittauspisteen tunnus;Tuotteen tyyppi;Resoluutio;Yksikkötyyppi;Lukeman tyyppi;Alkuaika;Määrä;Laatu",
        15,
        lambda r: f"643000000000000001;8716867000030;PT15M;kWh;BN01;{r.iso};{comma(r.kwh)};OK",
    ),
    "wiener netze": lambda: table(
        "Datum;Zeit von;Zeit bis;AT0010000000000000001000000000001 - Verbrauch [kWh];;",
        15,
        lambda r: f"{r.t:%d.%m.%Y;%H:%M:%S};{r.end:%H:%M:%S};{comma(r.kwh)};;",
    ),
    "fluvius by day and night": lambda: table(
        "Van (datum);Van (tijdstip);Tot (datum);Tot (tijdstip);EAN-code;Meter;Register;Volume;Eenheid;Validatiestatus",
        15,
        lambda r: "\n".join(
            f'{r.t:%d-%m-%Y;%H:%M:%S};{r.end:%d-%m-%Y;%H:%M:%S};="541";1SAG1;{what} {"Nacht" if r.night else "Dag"};'
            f"{comma(kwh)};kWh;Uitgelezen"
            for what, kwh in (("Afname", r.kwh), ("Injectie", 0.0))
        ),
    ),
    "a tariff on each row": lambda: table(
        "Start,Tariff,Usage (kWh),Rate (p/kWh)", 30, lambda r: f"{r.iso},{'Cheap' if r.night else 'Dear'},{r.kwh},24.5"
    ),
    "octopus with costs": lambda: table(
        "Consumption (kwh), Estimated Cost Inc. Tax (p), Standing Charge Inc. Tax (p), Start, End",
        30,
        lambda r: f"{r.kwh}, 4.2, 1.1, {r.t.isoformat()}, {r.end.isoformat()}",
    ),
    "tibber": lambda: table(
        "from,to,cost,unitPrice,consumption,consumptionUnit",
        60,
        lambda r: f"{r.t.isoformat()},{r.end.isoformat()},0.3,1.2,{r.kwh},kWh",
    ),
    "london": lambda: table(
        "LCLid,stdorToU,DateTime,KWH/hh (per half hour) ", 30, lambda r: f"MAC000002,Std,{r.t:%F %T}.0000000, {r.kwh} "
    ),
    "glow": lambda: table("epochTimestamp,kWh,dateTime", 30, lambda r: f"{r.unix},{r.kwh},{r.t:%d/%m/%Y %H:%M}"),
    "hydro-québec": lambda: table(
        "Contrat;Date et heure;kWh;Code de consommation;Température moyenne (°C)",
        60,
        lambda r: f"0300000001;{r.t:%F %T};{comma(r.kwh)};R;-4",
        newest_first=True,
    ),
    "enphase": lambda: table(
        "Date/Time,Energy Produced (Wh),Energy Consumed (Wh)",
        15,
        lambda r: f"{r.t:%Y-%m-%d %H:%M:%S} +0000,{40 * (9 < r.t.hour < 15)},{r.wh}",
        footer='Total,"1,600","21,000"',
    ),
    "fronius": lambda: table(
        "Datum und Uhrzeit,Energie vom Netz bezogen\n[dd.MM.yyyy HH:mm],[Wh]",
        5,
        lambda r: f"{r.t:%d.%m.%Y %H:%M},{r.wh}",
    ),
    "egauge": lambda: table(
        '"Date & Time","Usage [kWh]","Generation [kWh]"',
        1,
        lambda r: f"{r.unix},{81234 + r.count:.4f},0.000000000",
        newest_first=True,
    ),
    "dsmr reader": lambda: table(
        "timestamp,electricity_delivered_1 (kWh),electricity_returned_1 (kWh),electricity_currently_delivered (kW),"
        "electricity_currently_returned (kW),gas (m3)",
        1,
        lambda r: f"{r.iso},{700 + r.count:.3f},0,{r.kw},0,{12 + r.count:.3f}",
    ),
    "obis codes": lambda: table(
        "Zeit;1-0:1.8.0 [kWh];1-0:2.8.0 [kWh]", 5, lambda r: f"{r.t:%d.%m.%Y %H:%M};{comma(round(40 + r.count, 4))};3,5"
    ),
    "a counter that starts again each day": lambda: table("time,Today (kWh)", 5, lambda r: f"{r.iso},{r.today}"),
    "tasmota": lambda: table(
        "Time,Total,Yesterday,Today,Power,ApparentPower,ReactivePower,Factor,Voltage,Current",
        1,
        lambda r: f"{r.t:%FT%T},{90 + r.count:.3f},9.1,{r.today},{r.w},{r.w + 9},40,0.95,231,{r.w / 231:.3f}",
    ),
    "three phases": lambda: table(
        "time,L1 Power (W),L2 Power (W),L3 Power (W),L1 Voltage (V),L1 Current (A)",
        1,
        lambda r: f"{r.iso},{r.w - 150},100,50,230,1.2",
    ),
    "three phases and their sum": lambda: table(
        "time,active_power_l1_w,active_power_l2_w,active_power_l3_w,active_power_w,total_power_import_kwh",
        1,
        lambda r: f"{r.iso},{r.w - 150},100,50,{r.w},{r.count + 10:.3f}",
    ),
    "grafana with changing units": lambda: table(
        'sep=,\n"Time","House"', 1, lambda r: f"{r.t:%F %T},{f'{r.kw} kW' if r.w >= 1000 else f'{r.w} W'}"
    ),
    "grafana joined by time": lambda: table(
        '"Time","House power","Fridge"',
        1,
        lambda r: f"{r.t:%F %T},{r.w},\n{r.t + timedelta(seconds=20):%F %T},,80",
    ),
    "grafana in rows": lambda: table(
        "Series;Time;Value", 1, lambda r: f'"mains";"{r.iso}";{r.w}\n"voltage";"{r.iso}";230'
    ),
    "influxdb 1": lambda: table("name,tags,time,value", 1, lambda r: f"W,,{r.unix}000000000,{r.w}"),
    "influxdb 2 with two tables": lambda: "\n".join(
        table(
            "#group,false,false,true,false,false,true,true\n#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,"
            "double,string,string\n#default,_result,,,,,,\n,result,table,_start,_time,_value,_field,_measurement",
            1,
            lambda r, at=at, field=field: f",,{at},2025-03-01T00:00:00Z,{r.iso},{r.w if at else 231.5},{field},meter",
        )
        for at, field in enumerate(("voltage", "power"))
    ),
    "home assistant among other sensors": lambda: table(
        "entity_id,state,last_changed",
        1,
        lambda r: (
            f"binary_sensor.door,on,{r.iso}\nsensor.hall_temperature,19.5,{r.iso}\nsensor.house_power,{r.w},{r.iso}"
        ),
    ),
    "a unit on each row": lambda: table(
        "timestamp,sensor,value,unit",
        1,
        lambda r: f"{r.iso},meter,{r.kw},kW\n{r.iso},meter,230.1,V\n{r.iso},meter,{r.count:.3f},kWh",
    ),
    "an appliance on each row": lambda: table(
        "time,appliance,watts", 1, lambda r: f"{r.iso},mains,{r.w}\n{r.iso},fridge,80"
    ),
    "a row for each day": lambda: across(f"Unit: kWh\nDate,{clocks(30)}", ["14/03/2025", "15/03/2025"], 30, 48),
    "a row for each day, by ends": lambda: across(
        f"Meter,Date,Unit,{clocks(30, 30)}", ["7,2025-03-14,kWh", "7,2025-03-15,kWh"], 30, 48
    ),
    "home assistant's energy page": lambda: across(
        "entity_id,type,unit," + ",".join(Row(60 * hour, 60).iso for hour in range(48)),
        ["sensor.meter,grid_consumption,kWh"],
        60,
        48,
    ),
    "days": lambda: table("Date,Usage (kWh)", 1440, lambda r: f"{r.t:%b %d %Y},{r.kwh}"),
    "compact dates": lambda: table("date,hour,kWh", 60, lambda r: f"{r.t:%Y%m%d},{r.t.hour},{r.kwh}"),
    "a spreadsheet's dates beside times": lambda: table(
        "Date,Time,Demand kW", 30, lambda r: f"{r.t:%m/%d/%Y} 0:00,{r.t:%I:%M %p},{r.kw}"
    ),
    "a spreadsheet's days and fractions": lambda: table(
        "Date,Time,Usage (kWh)", 30, lambda r: f"{r.unix // 86_400 + 25_569},{r.unix % 86_400 / 86_400:.9g},{r.kwh}"
    ),
    "a heading on two lines": lambda: table('Time,"Active power\n(k W)"', 5, lambda r: f"{r.iso},{r.kw}"),
    "year, month, day and hour": lambda: table("Year,Month,Day,Hour,kWh", 60, lambda r: f"{r.t:%Y,%m,%d,%H},{r.kwh}"),
    "numbered half hours": lambda: table(
        "Date,Period,kWh", 30, lambda r: f"{r.t:%F},{r.unix % 86_400 // 1800 + 1},{r.kwh}"
    ),
    "hours as 2 PM": lambda: table("Date,Hour,Usage (kWh)", 60, lambda r: f"{r.t:%m/%d/%Y,%I %p},{r.kwh}"),
    "times as 1430": lambda: table("Date,Time,kWh", 30, lambda r: f"{r.t:%F,%H%M},{r.kwh}"),
    "kilowatts as kWh/h": lambda: table("time,Forbruk (kWh/h)", 15, lambda r: f"{r.iso},{r.kw}"),
    "fritz": lambda: table(
        "sep=;\nDatum/Uhrzeit;Verbrauchswert;Einheit;Verbrauch in Euro;Einheit;CO2-Ausstoss;Einheit",
        15,
        lambda r: f"{r.t:%d.%m.%Y %R};{comma(r.wh)};Wh;0,03;Euro;0,05;kg CO2",
    ),
    "emporia with a device's name": lambda: table(
        "Time Bucket (UTC),Vue-Mains_A (kWhs),Vue-Mains_B (kWhs),Vue-Other-Dryer (kWhs)",
        60,
        lambda r: f"{r.t:%m/%d/%Y %T},{r.kwh / 2},{r.kwh / 2},0.1",
    ),
    "one sensor's power and energy": lambda: table(
        "entity_id,state,last_changed",
        1,
        lambda r: f"sensor.em_34_channel_1_power,{r.w},{r.iso}\nsensor.em_34_channel_1_energy,{r.count + 9},{r.iso}",
    ),
    "a period that changes": lambda: "\n".join(
        table("time,Import (kWh)", 60, lambda r: f"{r.iso},{r.kwh}").splitlines()[:25]
        + table("", 15, lambda r: f"{r.iso},{r.kwh}").splitlines()[97:]
    ),
}


def kwh(series):
    return np.nansum(series.aggregate_w.clip(0), dtype=float) * series.period_s / 3.6e6


def read(tmp_path, text, *columns, unit=""):
    (tmp_path / "home.csv").write_text(text)
    return open_dataset(tmp_path / "home.csv", selection=Selection(columns, unit))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_right_energy_at_the_right_time(tmp_path, layout):
    [series] = read(tmp_path, LAYOUTS[layout]()).series
    assert (series.start_s, kwh(series)) == (START.timestamp(), pytest.approx(KWH, rel=0.003))


@pytest.mark.parametrize(
    ("header", "line", "question", "columns", "unit"),
    [
        ("time,Home (kW),Solar (kW),Grid (kW)", lambda r: f"{r.kw},1,{r.kw - 1}", "Home, Solar, Grid", ["home"], ""),
        ("time,power1,power2", lambda r: f"{r.w},90", "power1, power2.*--column", ["power1"], ""),
        ("time,Up (W),Down (W)", lambda r: f"{r.w - 90},90", "Up, Down.*--column", ["Up", "Down (W)"], ""),
        ("time,In (W),Out (W)", lambda r: f"{r.w + 90},90", "--column", ["In", "-Out"], ""),
        (
            "time,Use HT (kWh),Use Sat (kWh)",
            lambda r: f"{r.kwh / 2},{r.kwh / 2}",
            "--column",
            ["Use HT", "Use Sat"],
            "",
        ),
        ("time,Import T1 (Wh),Import X (Wh)", lambda r: f"{r.wh - 1},1", "--column", ["Import T1", "Import X"], ""),
        ("time,Solar (W)", lambda r: r.w, "Solar.*--column", ["Solar"], ""),
        ("time,L1 max W", lambda r: r.w, "L1 max.*--column", ["L1 max"], ""),
        ("time,power", lambda r: r.kw, "averages 0.44.*--unit", [], "kW"),
        ("time,power (W)", lambda r: r.kw, "averages 0.44 W.*--unit", [], "kW"),
        ("time,value", lambda r: 5000 + r.count, "counter.*--unit", [], "kWh"),
        ("time,power", lambda r: 5000 + r.count, "counter.*--unit", [], "kWh"),
        ("time,consumption", lambda r: r.wh, "each interval.*--unit", [], "Wh"),
        ("time,energy", lambda r: r.wh, "is an energy.*--unit", [], "Wh"),
        ("time,energy (kWh)", lambda r: r.wh, "unlike a house.*--unit", [], "Wh"),
    ],
)
def test_a_file_that_cannot_say_asks_and_takes_the_answer(tmp_path, header, line, question, columns, unit):
    text = table(header, 5, lambda r: f"{r.iso},{line(r)}")
    with pytest.raises(DataError, match=question):
        read(tmp_path, text)
    assert kwh(read(tmp_path, text, *columns, unit=unit).series[0]) == pytest.approx(KWH, rel=0.003)


def test_two_houses_in_one_table_are_never_mixed(tmp_path):
    text = table("dataid,localminute,use", 1, lambda r: f"26,{r.iso},{r.w}\n59,{r.iso},9000")
    with pytest.raises(DataError, match="26 use, 59 use"):
        read(tmp_path, text)
    [series] = read(tmp_path, text, "26").series
    assert kwh(series) == pytest.approx(KWH) and not series.appliances_w


def test_a_mistyped_column_lists_the_choices(tmp_path):
    with pytest.raises(DataError, match="no series named 'hose'; --column takes House power, Fridge"):
        read(tmp_path, LAYOUTS["grafana joined by time"](), "hose")


def test_one_line_says_what_was_read(tmp_path):
    assert read(tmp_path, LAYOUTS["pg&e with solar"]()).notes == (
        "home.csv: read IMPORT (kWh) less EXPORT (kWh) as energy in each interval in kWh, every 15 min: "
        f"{KWH:.3f} kWh in 2 days, and 0.400 kWh exported. That is too coarse to tell appliances apart, so it gives "
        "totals only.",
    )


def test_every_sample_export_gives_its_expected_value(data):
    for row in csv.DictReader((data / "exports/expected.csv").read_text().splitlines()):
        path, typed = data / "exports" / row["file"], shlex.split(row["options"])
        if row["command"] == "events":
            [line] = CliRunner().invoke(events, [str(path), *typed]).stdout.splitlines()
            assert float(line.split()[3]) == pytest.approx(float(row["step_w"]), rel=0.04), path
            continue
        options = dict(zip(typed[::2], typed[1::2], strict=True))
        selection = Selection(tuple(filter(None, options.get("--column", "").split(","))), options.get("--unit", ""))
        assert kwh(open_dataset(path, None, selection).series[0]) == pytest.approx(float(row["kwh"]), rel=0.04), path
