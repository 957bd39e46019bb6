"""Shows views that have masks, boxes or points: each view becomes columns of its own, as a sample's are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from headrace._ops.roles import Boxes, Image
from headrace._preview.lineage import Lineage, Traits
from headrace._preview.samples import Sample

_MOST_VIEWS = 4


class SeparateViews:
    """`most_images` is how many images a sample may show."""

    def __init__(self, lineage: Lineage, most_images: int) -> None:
        self._lineage = lineage
        stacks = {name: traits for name, traits in lineage.items() if traits.views}
        annotated = [name for name, traits in stacks.items() if not isinstance(traits.role, Image | None)]
        partners = {partner for name in annotated for partner in (name, *stacks[name].partners)}
        followers = {f for traits in stacks.values() if isinstance(traits.role, Boxes) for f in traits.role.follow}
        separated = [name for name in stacks if name in partners or name in followers]
        images = sum(isinstance(stacks[name].role, Image) for name in separated)
        most = min(_MOST_VIEWS, max(1, most_images // max(1, images)))
        self._counts = {name: min(most, stacks[name].views) for name in separated}

    def _name(self, name: str, view: int) -> str:
        return f"{name}[{view}]" if name in self._counts else name

    def _names(self, name: str) -> list[str]:
        return [self._name(name, view) for view in range(self._counts.get(name, 1))]

    def names(self, names: Sequence[str] | None) -> list[str] | None:
        return None if names is None else [new for name in names for new in self._names(name)]

    def pad(self, pad: Any) -> Any:
        if not isinstance(pad, Mapping):
            return pad
        return {new: value for name, value in pad.items() for new in self._names(name)}

    def lineage(self) -> Lineage:
        separate = {}
        for name, traits in self._lineage.items():
            for view, new_name in enumerate(self._names(name)):
                separate[new_name] = self._traits(traits, view) if name in self._counts else traits
        return separate

    def _traits(self, traits: Traits, view: int) -> Traits:
        role = traits.role
        if isinstance(role, Boxes):
            role = replace(role, follow=[self._name(name, view) for name in role.follow])
        partners = tuple(self._name(name, view) for name in traits.partners)
        return replace(traits, role=role, partners=partners, views=0)

    def sample(self, sample: Sample) -> Sample:
        separate: Sample = {}
        for name, value in sample.items():
            if name in self._counts:
                separate |= dict(zip(self._names(name), value, strict=False))
            else:
                separate[name] = value
        return separate
