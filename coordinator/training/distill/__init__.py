"""Distillation: networks that learn, on the coordinator, from what the fleet's models say of public waveforms.

No household's example is ever here. The fleet's models label the public set and variations of it, and two things are
trained on those labels: the default method's image encoder, and a student that any meter can use from its first minute.

    schedule    when `fedcoord serve` starts a run
    teachers    the fleet's models as one ensemble
    variations  more waveforms to ask them about
    encoder     training the image encoder
    network, student   the student's definition and loop, and its way to the registry
    embedding   the teachers' encoders on a GPU

All but `schedule`, `teachers` and `variations` need torch.
"""
