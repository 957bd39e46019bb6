"""The passes for sound: clips go into their decoders, and spectrograms onto a device."""

from collections.abc import Sequence
from dataclasses import replace

from headrace._ops.audio.clips import CenterClip, RandomClip
from headrace._ops.audio.decode import DecodeAudio, DecodeClip
from headrace._ops.audio.masking import Masking
from headrace._ops.audio.on_device import AppendBounds, CheckWaveforms, SoundEnding, ending_of
from headrace._ops.audio.spectrograms import MelSpectrogram
from headrace._ops.op import Op
from headrace._ops.step import Step
from headrace._plan.transform import Transform


def with_clips_in_decoders(stage: Transform) -> Transform:
    """Makes one step of each `DecodeAudio` and the clip after it. A user's subclass of either is left as it is."""
    steps: list[Step] = []
    for step in stage.steps:
        decode = steps[-1].op if steps else None
        if type(decode) is DecodeAudio and (type(step.op) is RandomClip or type(step.op) is CenterClip):
            steps[-1] = steps[-1]._replace(op=DecodeClip(decode, step.op), ordinal=step.ordinal)
        else:
            steps.append(step)
    return stage if len(steps) == len(stage.steps) else replace(stage, steps=tuple(steps))


def with_spectrograms_on_device(stage: Transform) -> tuple[Transform, dict[str, SoundEnding], list[Op]] | None:
    """What is left for the host, the ending of each column, and the ops that moved. None if nothing can move."""
    for cut, step in enumerate(stage.steps):
        if not isinstance(step.op, MelSpectrogram):
            continue
        last = stage.steps[cut:]
        endings = {name: ending for index, name in enumerate(stage.names) if (ending := ending_of(last, index))}
        if len(endings) == len(stage.names):
            stand_ins = _stand_ins(last, endings)
            results = tuple(map(stand_ins[-1].op.output, stand_ins[-1].inputs))
            on_host = replace(stage, steps=(*stage.steps[:cut], *stand_ins), results=results)
            return on_host, endings, [moved.op for moved in last]
    return None


def _stand_ins(moved: Sequence[Step], endings: dict[str, SoundEnding]) -> list[Step]:
    shapes = {name: ending.spectrogram_shape for name, ending in endings.items()}
    features = moved[0].inputs
    steps = []
    for step in moved:
        op: Op
        if isinstance(step.op, MelSpectrogram):
            op = CheckWaveforms(step.op)
        elif isinstance(step.op, Masking):
            op = AppendBounds(step.op, shapes)
        else:
            continue
        steps.append(step._replace(op=op, inputs=features))
        features = tuple(map(op.output, features))
    return steps
