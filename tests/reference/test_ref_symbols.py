"""A convention states the same resize on symbols as on numbers."""

import operator

import pytest
from case_rules import release_of
from strategies import CALLS, examples, for_all

from topi_ref import assert_matches, cases, conventions, resize
from topi_ref.conventions.arguments import scaled_length
from topi_ref.sizes import Branch, explore, translate, variable

OPERATIONS = {
    "min": min,
    "max": max,
    "select": lambda condition, a, b: a if condition else b,
    "staged": lambda size: size,
    "scaled": scaled_length,
}
NEED_NUMBERS = {"box", "fx", "preserve_aspect_ratio"}


def apply(op, *operands):
    value = (OPERATIONS.get(op) or getattr(operator, op))(*operands)
    assert abs(value) < 2**63, "compiled code works in int64"
    return value


def evaluated(value, numbers):
    if isinstance(value, Branch):
        return evaluated(
            value.then if evaluated(value.condition, numbers) else value.otherwise, numbers
        )
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(evaluated(part, numbers) for part in value)
    return translate(value, numbers, apply)


def check(convention, x, spec, arguments):
    numbers, arguments = {}, dict(arguments)

    def symbols(lengths):
        made = [variable(f"length{len(numbers) + k}") for k in range(len(lengths))]
        numbers.update(zip(made, lengths, strict=True))
        return made

    shape = symbols(x.shape)
    if convention in ("opencv", "pillow"):  # Their channels are part of the image's type.
        shape[2:] = x.shape[2:]
    for name in {"size", "sizes", "dsize", "out_shape"} & set(arguments):
        if isinstance(arguments[name], tuple) and all(arguments[name]):
            arguments[name] = symbols(arguments[name])
    rule = getattr(conventions, convention).outline
    if any(map(arguments.get, NEED_NUMBERS)) and not isinstance(arguments.get("dsize"), list):
        with pytest.raises(ValueError, match="length"):
            rule(shape, x.dtype, **arguments)
        return
    outline = evaluated(explore(lambda: rule(shape, x.dtype, **arguments)), numbers)
    for axis, listed in ((axis, axis.evaluated()) for axis in outline.axes):
        starts = listed.nudge_table[1] if listed.rule.filter == "nearest" else ()
        assert max(starts, default=0) - min(starts, default=0) <= 2 * axis.slack
    if (made := outline.spec()) != spec:
        assert_matches(resize(x, made), x, spec)


@pytest.mark.parametrize("stride", [8, pytest.param(1, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("convention", conventions.__all__)
def test_every_conformance_case(convention, stride):
    for case in cases(convention)[::stride]:
        if 0 not in (*case.spec.shape, *case.spec.out_shape):
            check(convention, case.input, case.spec, case.arguments | release_of(convention))


@examples(10, 400)
@pytest.mark.parametrize("convention", conventions.__all__)
def test_random_calls(convention, count):
    for_all(
        CALLS[convention], count, lambda call: check(convention, call.x, call.spec, call.arguments)
    )
