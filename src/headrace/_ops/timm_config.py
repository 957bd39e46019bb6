"""The strings with which timm describes a RandAugment, such as "rand-m9-mstd0.5-inc1"."""

import re
from typing import NamedTuple

FULL_MAGNITUDE = 10

_USUAL_OPS = (
    *("AutoContrast", "Equalize", "Invert", "Rotate", "Posterize", "Solarize", "SolarizeAdd"),
    *("Color", "Contrast", "Brightness", "Sharpness", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
)
# With "inc1", these have another scale, on which a higher magnitude is always a stronger change.
_MAY_INCREASE = ("Posterize", "Solarize", "Color", "Contrast", "Brightness", "Sharpness")
_THREE_AUGMENT = ("SolarizeIncreasing", "Desaturate", "GaussianBlur")
_WEIGHTED_SETS: dict[str, dict[str, float]] = {
    "weights": {
        "Rotate": 3,
        **dict.fromkeys(("ShearX", "ShearY"), 2),
        **dict.fromkeys(("TranslateXRel", "TranslateYRel"), 1),
        **dict.fromkeys(("ColorIncreasing", "SharpnessIncreasing", "AutoContrast"), 0.25),
        **dict.fromkeys(("SolarizeIncreasing", "SolarizeAdd", "ContrastIncreasing", "BrightnessIncreasing"), 0.05),
        **dict.fromkeys(("Equalize", "PosterizeIncreasing", "Invert"), 0.05),
    },
    "3aw": {
        **dict.fromkeys(_THREE_AUGMENT, 6),
        "Rotate": 3,
        **dict.fromkeys(("ShearX", "ShearY"), 2),
        **dict.fromkeys(("PosterizeIncreasing", "AutoContrast", "ColorIncreasing", "SharpnessIncreasing"), 1),
        **dict.fromkeys(("ContrastIncreasing", "BrightnessIncreasing", "Equalize", "Invert"), 1),
    },
}
_SECTION = re.compile(r"(m|n|mmax|inc)([0-9]{1,3})|(p|mstd)([0-9]{1,9}(?:\.[0-9]*)?)|(t)(weights|3a|3aw)")
_SECTIONS_TEXT = "m9, n2, p0.5, mstd0.5 (mstd101 for a uniform magnitude), mmax15, inc1, and tweights, t3a or t3aw"


class TimmConfig(NamedTuple):
    ops: tuple[str, ...]
    """By timm's names."""
    weights: tuple[float, ...] | None
    """With weights, no image gets an op twice."""
    layers: int
    probability: float
    """That a layer does the op that it has picked."""
    magnitude: int
    magnitude_std: float
    highest_magnitude: int

    @property
    def has_uniform_magnitude(self) -> bool:
        return self.magnitude_std > 100


def parsed_config(text: str) -> TimmConfig:
    sections = _sections_of(text)
    ops, weights = _ops_of(sections.get("t"), increasing=int(sections.get("inc", 0)) > 0)
    config = TimmConfig(
        ops,
        weights,
        layers=int(sections.get("n", 2)),
        probability=float(sections.get("p", 0.5)),
        magnitude=int(sections.get("m", FULL_MAGNITUDE)),
        magnitude_std=float(sections.get("mstd", 0)),
        highest_magnitude=int(sections.get("mmax", 0)) or FULL_MAGNITUDE,
    )
    if config.probability > 1:
        raise ValueError(f"In {text!r}, p must be between 0 and 1.")
    if weights and config.layers > len(ops):
        raise ValueError(f"In {text!r}, n can be at most {len(ops)}, since a weighted set gives no op twice.")
    return config


def _sections_of(text: str) -> dict[str, str]:
    """timm passes over some sections that it cannot read, and so trains with other settings than were meant."""
    if not isinstance(text, str):
        raise TypeError(f"config must be a string such as 'rand-m9-mstd0.5-inc1'; got {text!r}.")
    kind, *given = text.split("-")
    if kind != "rand":
        raise ValueError(
            f"config must begin with 'rand', as in 'rand-m9-mstd0.5-inc1'; got {text!r}. For timm's AutoAugment and "
            f"AugMix, pass timm's own transform among the ops."
        )
    sections: dict[str, str] = {}
    for section in given:
        match = _SECTION.fullmatch(section)
        if match is None:
            raise ValueError(f"{text!r} has the unknown section {section!r}. Sections look like {_SECTIONS_TEXT}.")
        key, value = [group for group in match.groups() if group is not None]
        if key in sections:
            raise ValueError(f"{text!r} sets {key} twice.")
        sections[key] = value
    return sections


def _ops_of(set_name: str | None, increasing: bool) -> tuple[tuple[str, ...], tuple[float, ...] | None]:
    """The ops, and their weights if they have any."""
    if set_name in _WEIGHTED_SETS:
        weighted = _WEIGHTED_SETS[set_name]
        return tuple(weighted), tuple(weighted.values())
    if set_name == "3a":
        return _THREE_AUGMENT, None
    if increasing:
        return tuple(f"{name}Increasing" if name in _MAY_INCREASE else name for name in _USUAL_OPS), None
    return _USUAL_OPS, None
