"""From numpy blocks to images, a head, a fleet's rounds and a student. It needs [coordinator] and [torch]."""

from coordinator import LocalFleet
from edge_sdk import Meter, MeterStore, mtf_image, train_head, vi_image
from firmware_bridge import SimulatedHome

meters = []
for house in range(4):
    home, meter = SimulatedHome(house, sample_rate=4000), Meter(MeterStore(), sample_rate=4000)
    for appliance in ("Kettle", "Fridge", "Laptop", "Microwave"):
        for block in home.lesson(appliance).blocks():  # Your own driver's volts and amps go here.
            for switching in meter.feed(block.voltage, block.current):
                meter.labels.event(switching.entry.id, appliance)
        meter.flush()
    meters.append(meter)

unseen = meters.pop().examples()
print("V-I", vi_image(unseen[0].observation).shape, "MTF", mtf_image(unseen[0].observation).shape)
fleet = LocalFleet(meters, settings={"distill": {"samples": 500}})  # A tenth of the usual work.
models = {"head": train_head(meters[0].examples()), "fleet": fleet.train(), "student": fleet.distill()}
for title, model in models.items():
    names = model.names([example.observation for example in unseen])
    right = sum(name == example.appliance for name, example in zip(names, unseen, strict=True))
    print(f"The {title} names {right} of {len(unseen)} events in a fourth simulated house.")
models["student"].save("student.model")
