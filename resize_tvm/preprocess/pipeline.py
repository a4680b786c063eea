"""`Pipeline`: another library's transform, with the steps that we know fused into kernels."""

from __future__ import annotations

from typing import Any

from . import Preprocess, from_torchvision, from_transformers
from .stages import FORMS, PIL, TENSOR, Stage, form_of


class Pipeline:
    """What `Preprocess.from_transform` returns. It gives what the transform gives.

    Before each step it looks at the value that has arrived. If a `Stage` starts there and takes
    that value, the stage replaces its steps. Otherwise the user's own step is called.
    """

    def __init__(self, transform: Any) -> None:
        library: Any = from_transformers if from_transformers.owns(transform) else from_torchvision
        self._transform = transform
        self._steps = library.steps_of(transform)
        self._stages: dict[tuple[int, str | None], Stage | None] = {
            (k, form): library.fused(self._steps[k:], form)
            for k in range(len(self._steps))
            for form in FORMS
        }

    def __call__(self, image: Any, *targets: Any) -> Any:
        if targets:  # Boxes and masks must move with their image, which the transform sees to.
            return self._transform(image, *targets)
        k = 0
        while k < len(self._steps):
            form, channels = form_of(image)
            stage = self._stages.get((k, form))
            if stage and stage.takes(image, channels):
                image = stage(image)
                k += stage.steps
            else:
                image = self._steps[k](image)
                k += 1
        return image

    def export(self, path: Any, target: Any = "llvm") -> None:
        """`Preprocess.export` of a pipeline that is one kernel, the same for every PIL image."""
        recipes = {}
        for form in FORMS:
            stage = self._stages.get((0, form))
            if stage and stage.steps == len(self._steps) and not (stage.choose or stage.flip):
                recipes[form] = stage.recipe
        if PIL not in recipes:
            raise ValueError(
                "only a pipeline that is fused whole, with no random step and no choice of recipe "
                f"by size, can be exported, and this one has {self._describe(PIL)}"
            )
        Preprocess._of(recipes.get(TENSOR, recipes[PIL]), recipes[PIL]).export(path, target)

    def _describe(self, form: str | None) -> str:
        """Say which steps are fused, supposing that those which are called keep the form."""
        names = [getattr(step, "__name__", type(step).__name__) for step in self._steps]
        parts, k = [], 0
        while k < len(names):
            if stage := self._stages.get((k, form)):
                parts.append(f"fused({', '.join(names[k : k + stage.steps])})")
                form = stage.gives
            else:
                parts.append(f"called({names[k]})")
            k += stage.steps if stage else 1
        return ", ".join(parts)

    def __repr__(self) -> str:
        lines = [f"    for {form}: {self._describe(form)}\n" for form in (PIL, TENSOR)]
        return f"Preprocess.from_transform(\n{''.join(lines)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The libraries that are installed where it loads decide what it must give there.
        return Preprocess.from_transform, (self._transform,)
