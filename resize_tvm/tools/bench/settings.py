"""The settings of a benchmark run, and the jobs that it is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any, NamedTuple
from unittest.mock import patch

from tvm.target import Target

from ...devices import targets
from ...runtime import cache, operator
from ...runtime.cached_call import forget_plans
from .results import Row

PEERS = {
    "torch": ("torch", "torch"),
    "opencv": ("cv2", "opencv-python-headless"),
    "onnxruntime": ("onnxruntime", "onnxruntime"),
    "pillow": ("PIL.Image", "pillow"),
    "cykooz": ("cykooz_resizer", "cykooz.resizer"),
    "pic-scale": ("pic_scale", "pic-scale"),
    "kornia": ("kornia_rs", "kornia-rs"),
    "topi": ("tvm", "apache-tvm"),
    "tflite": ("ai_edge_litert", "ai-edge-litert"),
    "tensorflow": ("tensorflow", "tensorflow-cpu"),
    "jax": ("jax", "jax"),
    "torchvision": ("torchvision", "torchvision"),
}
"""The module and the pip package of each library."""


@dataclass
class Settings:
    """The options of the bench command, and the peers that were imported or found missing.

    ``target`` is a TVM target, which `as_host` substitutes for this CPU. ``cases`` has the patterns
    of `chooses`. ``count`` replaces a suite's own number of calls or images.
    """

    target: Any
    peers: Sequence[str]
    threads: int = 1
    rounds: int = 1
    cases: Sequence[str] = ()
    seed: int = 0
    count: int | None = None
    imported: dict[str, Any] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)

    def peer(self, name: str) -> Any:
        """Returns a peer's module with its threads set, or None if it is not chosen or missing."""
        if name in self.peers and name not in (*self.imported, *self.missing):
            module, package = PEERS[name]
            try:
                self.imported[name] = found = import_module(module)
            # RuntimeError comes from a torchvision that was built for another torch.
            except (ImportError, RuntimeError) as error:
                self.missing[name] = f"{error}; pip install {package}"
                return None
            if name == "opencv":
                found.setNumThreads(self.threads)
            if name in ("torch", "torchvision"):
                import_module("torch").set_num_threads(self.threads)
        return self.imported.get(name)

    def chooses(self, name: str) -> bool:
        """Whether every word of some pattern is a word of ``name``. Words may hold wildcards."""
        return not self.cases or any(
            all(any(fnmatchcase(word, wanted) for word in name.lower().split()) for wanted in words)
            for words in (pattern.lower().replace(",", " ").split() for pattern in self.cases)
        )


class Job(NamedTuple):
    """``measure(row, case, settings)`` fills in a row. Without the peer ``needs`` it is skipped."""

    name: str
    measure: Callable[[Row, Any, Settings], None]
    case: Any
    group: str = ""
    needs: str = ""


@contextmanager
def as_host(target: Target) -> Iterator[None]:
    """Treats ``target`` as this CPU in a ``with`` block, so `interpolate` compiles for it too."""
    # `host_target` caches its first call of `cpu_target`, and expects a list of features.
    host = Target({"mattr": [], **target.export()})
    cache.this_cpu()  # It stores what `host_target` says, so it must ask the real one.
    _forget_host()
    with patch.object(targets, "cpu_target", return_value=host):
        targets.host_target()
    try:
        described = cache.LlvmTarget.of(host)
        with patch.object(operator, "this_cpu", lambda: described):
            yield
    finally:
        _forget_host()


def _forget_host() -> None:
    targets.host_target.cache_clear()
    forget_plans()
