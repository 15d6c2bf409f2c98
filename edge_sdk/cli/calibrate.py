"""`edge-sdk calibrate`: a clamp's scale and phase, measured against a known load.

`capture.known_load` guides the person and does the measuring. `sensing.sources` keeps the result, and finds it again
when `run` opens the same device and channels.
"""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import click

from edge_sdk.cli.options import state_option
from edge_sdk.io.store.database import sole_use
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.sensing.sources import keep_calibration, uncalibrated
from firmware_bridge.capture.calibration import Calibration
from firmware_bridge.capture.known_load import KnownLoad, MeasuredCalibration, measure_clamps
from firmware_bridge.capture.live import LiveSource
from firmware_bridge.capture.spec import FILE, Spec, is_live, split_options
from firmware_bridge.core.errors import SettingError, SourceError
from firmware_bridge.core.samples import Source
from firmware_bridge.datasets.waveforms import audio


@click.command()
@click.option(
    "--source", required=True, metavar="SOURCE", help="The live source, as `run` will be given it, or an audio file."
)
@click.option("--watts", required=True, type=float, help="The load's power, from a plug-in meter.")
@click.option("--volts", required=True, type=float, help="The mains voltage while the load is on.")
@click.option("--clamp", metavar="CHANNEL", help="Only the clamp on this channel.  [default: every leg of the supply]")
@click.option("--for", "also", metavar="SOURCE", help="The live source that an audio file was recorded from.")
@state_option
@click.option("--timeout", type=click.IntRange(10, 3600), default=300, help="Seconds to wait for the load on a leg.")
def calibrate(
    source: str, watts: float, volts: float, clamp: str | None, also: str | None, state: Path, timeout: int
) -> None:
    """Switch a kettle or a heater on and off when asked, once on each leg. The rest of the house may stay on.

    With no plug-in meter, give the watts and volts on its rating plate: power is then as accurate as the
    plate, and as the mains is close to that voltage.
    """
    spec, load = _spec(source), KnownLoad(watts, volts)
    owners, wanted = [spec, *([Spec.parse(also)] if also else [])], _wanted(spec, clamp)
    if len({len(owner.layout.clamps) for owner in owners}) > 1:
        raise SettingError(f"--for must list as many clamps as --source does, which is {len(spec.layout.clamps)}")
    with sole_use(state), MeterStore(state) as store:
        click.echo("Leave the load OFF while the circuit is measured.")
        saved = False
        try:
            with _raw(spec) as raw:
                for at, measured in measure_clamps(raw, load, click.echo, timeout, wanted, spec.layout):
                    for owner in owners:
                        keep_calibration(store, owner, measured.calibration, owner.layout.clamps[at])
                    keys = " and ".join(owner.wiring_of(owner.layout.clamps[at]) for owner in owners)
                    click.echo(f"\n{_worded(measured)}\n\nSaved for {keys}.")
                    saved = True
        except SourceError as error:
            if not saved:
                raise
            click.echo(f"Not every leg was measured: {error}.")
        for left in uncalibrated(store, spec):
            click.echo(f"{left} has no calibration yet; run this again with --clamp {left.current}.")


def _spec(source: str) -> Spec:
    path, options = split_options(source)
    if not is_live(source) and path.suffix.lower() in audio.ENDINGS:
        return audio.audio_spec(path, options)
    return Spec.parse(source)


def _wanted(spec: Spec, channel: str | None) -> list[int]:
    if channel is None:
        return list(range(len(spec.layout.legs)))
    currents = [clamp.current for clamp in spec.layout.clamps]
    if channel not in currents:
        raise SettingError(f"{spec} has no clamp on channel {channel}; its clamps are on {', '.join(currents)}")
    return [currents.index(channel)]


def _raw(spec: Spec) -> AbstractContextManager[Source]:
    if spec.kind == FILE:
        return nullcontext(audio.read_channels(spec, spec.target, Calibration()))
    return LiveSource(spec, Calibration())


def _worded(measured: MeasuredCalibration) -> str:
    found = measured.calibration
    return (
        f"Full scale  {found.volts_full_scale:.1f} V, {abs(found.amps_full_scale):.2f} A\n"
        f"Offset      voltage {found.voltage_offset:+.2%}, current {found.current_offset:+.2%}\n"
        f"Phase       {measured.phase_deg:+.2f}° (the current's lead)\n"
        f"Polarity    {'reversed, and now corrected' if found.amps_full_scale < 0 else 'right'}\n"
        f"Agreement   on and off differ by {measured.disagreement:.1%}"
    )
