"""Sites: the nodes of a model that resize or sample, each with the call that it makes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from topi_ref import Spec, conventions
from topi_ref.cached import cached_property
from topi_ref.conformance.attempt import main_line

from .samplers import SamplingCall

_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class ResizeCall:
    """One resize, as arguments of the convention ``framework``. Equal nodes give equal calls.

    ``arguments`` are that convention's keywords. ``fed`` names those whose values come from an
    input of the model, and not from constants.
    """

    framework: str
    shape: tuple[int, ...]
    dtype: str
    arguments: tuple[tuple[str, Any], ...]
    fed: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        framework: str,
        shape: Any,
        dtype: str,
        keywords: Mapping[str, Any],
        fed: tuple[str, ...] = (),
    ) -> ResizeCall:
        """Returns the call with the non-empty ``keywords``. Raises `ValueError` if invalid."""
        pairs = ((name, _frozen(value)) for name, value in sorted(keywords.items()))
        arguments = tuple((name, value) for name, value in pairs if value not in (None, ()))
        call = cls(framework, tuple(shape), dtype, arguments, fed)
        _ = call.spec
        return call

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments, in a dictionary that the caller may change."""
        return dict(self.arguments)

    @cached_property
    def spec(self) -> Spec:
        """The resize that the framework's rule gives for this call."""
        return getattr(conventions, self.framework)(self.shape, self.dtype, **self.keywords)


def _frozen(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


class Site(NamedTuple):
    """A node that resizes or samples. ``name`` is its path through subgraphs and modules.

    If the node cannot be checked, ``call`` is None and ``problem`` says why. If ``torch.export``
    froze the node's size, and the user's shapes break the guard for that, ``broken_guard`` is its
    text.
    """

    name: str
    framework: str
    call: ResizeCall | SamplingCall | None
    problem: str = ""
    remedy: str = ""
    operator: str = "resize"
    notes: tuple[str, ...] = ()
    broken_guard: str = ""

    @property
    def spec(self) -> Spec | None:
        """The node's resize, with its real shapes."""
        return self.call.spec if isinstance(self.call, ResizeCall) else None


def sampling_site(
    name: str, framework: str, operator: str, shapes: Any, dtype: str, keywords: Any, node: Any = ()
) -> Site:
    """Returns the site of a sampling operator, given the fields of its `SamplingCall`."""
    arguments = tuple((key, _frozen(value)) for key, value in keywords.items())
    call = SamplingCall(framework, operator, _frozen(shapes), dtype, arguments, _frozen(node))
    try:
        call.probe().expected()
    except (ArithmeticError, LookupError, ValueError) as error:
        problem = f"the reference does not compute it: {error}"
        return Site(name, framework, None, problem, operator=operator)
    return Site(name, framework, call, operator=operator)


def after_run(before: Sequence[Site], after: Sequence[Site], runtime: str) -> list[Site]:
    """Returns the sites ``after`` a run, noting each whose sizes were unknown ``before``."""
    unknown = {site.name for site in before if site.call is None}
    note = f"its sizes depend on the data, so they were taken from one run in {runtime}"
    return [
        s._replace(notes=(*s.notes, note)) if s.call and s.name in unknown else s for s in after
    ]


def run_failed(sites: Sequence[Site], runtime: str, error: Exception) -> list[Site]:
    """Returns ``sites``, with the run's ``error`` added to each whose sizes are unknown."""
    reason = f", and {runtime} cannot run it ({message(error)})"
    return [s._replace(problem=s.problem + reason) if s.remedy else s for s in sites]


def message(error: Exception) -> str:
    """Formats an exception as one short line."""
    text = main_line(str(error))
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (.*Status Message: )?", "", text)
    text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."


def ask_for(needs: Mapping[str, str]) -> ValueError:
    """Returns the error that asks for inputs. ``needs`` maps each name to a template for it."""
    options = " ".join(f"--input {name}={pattern}" for name, pattern in needs.items())
    return ValueError(
        f"the resizes depend on the input {' and '.join(map(repr, needs))}, which the model does "
        f"not fix: fill in {options} (in Python, inputs={{{next(iter(needs))!r}: ...}})"
    )


def check_names(given: Mapping[str, Any], known: Any, listed: Any) -> None:
    """Raises `ValueError` for a ``given`` name that is not ``known``, suggesting ``listed``."""
    for name in given:
        if name not in known:
            choices = ", ".join(map(repr, listed)) or "none"
            raise ValueError(f"the model has no input {name!r}: its inputs are {choices}")


def given_shape(name: str, given: Any, declared: Any = None) -> tuple[int, ...]:
    """Returns the shape that the user gave, as numbers or as a tensor.

    Raises `ValueError` if it does not fit the ``declared`` shape.
    """
    numbers = getattr(given, "shape", given)
    if not isinstance(numbers, list | tuple) or not all(
        hasattr(n, "__index__") and 0 <= n < 2**63 for n in numbers
    ):
        raise ValueError(f"the shape of {name!r} must be whole numbers, not {given!r}")
    shape = tuple(map(int, numbers))
    if declared is not None and (
        len(shape) != len(declared)
        or any(isinstance(d, int) and d != n for d, n in zip(declared, shape, strict=True))
    ):
        raise ValueError(f"input {name!r} has shape {pattern(declared)}, not {pattern(shape)}")
    return shape


def pattern(shape: Any) -> str:
    """Formats a shape as ``--input`` takes it, with ? for each unknown length."""
    return "x".join(str(n) if isinstance(n, int) else "?" for n in shape) or "()"
