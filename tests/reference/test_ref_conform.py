"""`cases`, `conform` and ``python -m topi_ref``, with NumPy alone."""

import inspect
import lzma
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from case_rules import rule_of

from topi_ref import cases, conform, conventions, resize
from topi_ref.conformance.case import every_case
from topi_ref.conformance.shrinking import shrink, weight

EVERY = pytest.mark.parametrize("convention", conventions.__all__)


def right(x, convention="torch", **arguments):
    return resize(x, rule_of(convention)(x.shape, x.dtype, **arguments))


@EVERY
def test_the_reference_passes_with_no_excuse(convention):
    report = conform(lambda x, **a: right(x, convention, **a), convention, strict=True)
    assert report.ok and len(report.passed) == len(cases(convention)), report


@EVERY
def test_cases_are_small_and_have_a_reason_and_an_id_of_their_own(convention):
    every = cases(convention)
    assert len({str(case) for case in every}) == len(every) <= 250
    assert all(case.reason and " " not in str(case) and case.input.size < 2000 for case in every)


@EVERY
def test_cases_use_every_argument(convention):
    parameters = inspect.signature(getattr(conventions, convention)).parameters
    names = set(parameters) - {"shape", "dtype", "attributes"}
    # The first three are our additions to the library's arguments, and the last is refused.
    names -= {"channels_last", "device", "version", "reducing_gap"}
    if convention == "pillow":  # `cases` returns those with a mode only if asked for them.
        names.remove("mode")
    if convention == "onnx":
        names |= set(conventions.onnx_rules._ATTRIBUTES)
    assert names <= {name for case in cases(convention) for name in case.arguments}


def test_no_id_of_a_release_is_lost():
    """Users' files of known failures name them."""
    stored = Path(__file__).parents[1] / "project" / "stored" / "v1" / "case_ids.txt.xz"
    ids = {f"{name} {case}" for name in conventions.__all__ for case in every_case(name)}
    assert set(lzma.decompress(stored.read_bytes()).decode().splitlines()) <= ids


@pytest.mark.parametrize(
    ("convention", "module", "releases"),
    [("pillow", "PIL", ("11.1.0", "13.0.0")), ("opencv", "cv2", ("4.11.0", "5.1.0"))],
)
def test_cases_do_not_depend_on_what_is_installed(convention, module, releases, monkeypatch):
    specs = []
    for release in releases:
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(__version__=release))
        specs.append({str(case): case.spec for case in every_case(convention)})
    assert specs[0] == specs[1]


def test_filters():
    chosen = cases("torch", dtype=np.uint8, mode=["bicubic", "lanczos"], rank=4)
    assert {(c.input.dtype.name, c.arguments["mode"]) for c in chosen} == {
        ("uint8", "bicubic"),
        ("uint8", "lanczos"),
    }
    assert {case.input.ndim for case in cases("topi", rank=(3, 5))} == {3, 5}
    assert {case.arguments["resample"] for case in cases("pillow", mode="box")} == {4}
    assert "bfloat16" not in {case.spec.dtype for case in cases("torch")}
    assert {case.spec.dtype for case in cases("torch", dtype="bfloat16")} == {"bfloat16"}


@pytest.mark.parametrize(
    ("convention", "filters", "reason"),
    [
        ("keras", {}, "unknown convention 'keras'"),
        ("torch", {"mode": "cubic"}, "no torch case has mode 'cubic': choose from area, bicubic"),
        ("torch", {"dtype": "flaot32"}, "unsupported dtype flaot32"),
        ("torch", {"rank": 3, "mode": "bicubic"}, "rank 3 and mode 'bicubic'"),
    ],
)
def test_a_filter_that_leaves_nothing_is_refused(convention, filters, reason):
    with pytest.raises(ValueError, match=reason):
        cases(convention, **filters)


def test_check_names_the_case_and_the_cause():
    wanted = {"size": (4, 5), "mode": "bilinear", "antialias": True}
    case = next(case for case in cases("torch") if case.arguments == wanted)
    case.check(right(case.input, **case.arguments))
    with pytest.raises(AssertionError, match=r"(?s)size=4,5-antialias.*antialias was dropped"):
        case.check(right(case.input, **case.arguments | {"antialias": False}))
    with pytest.raises(AssertionError, match="the result is NoneType, not an array"):
        case.check(None)
    case.input[...] = 0
    with pytest.raises(AssertionError, match="changed its input"):
        case.check(right(case.input, **case.arguments))
    case.check(right(case.input, **case.arguments))


def cast(rounding, wraps):
    """Returns TOPI's resize, with another conversion of its sums to integers."""

    def function(x, **arguments):
        spec = conventions.topi(x.shape, x.dtype, **arguments)
        if spec.gathers or spec.out_dtype != "uint8":
            return resize(x, spec)
        whole = rounding(resize(x, replace(spec, out_dtype="float64"))).astype(int)
        return (whole if wraps else whole.clip(0, 255)).astype("uint8")

    return function


def test_the_real_librarys_rounding_passes_unless_strict():
    truncates = cast(np.trunc, wraps=False)
    case = cases("topi", dtype="uint8", mode="cubic")[0]
    assert case.departures == ["integers are truncated, as in TOPI"]
    got = truncates(case.input, **case.arguments)
    case.check(got)
    for wrong, strict in ((got, True), (got + 2, False)):
        with pytest.raises(AssertionError):
            case.check(wrong, strict=strict)
    report = conform(truncates, "topi", dtype="uint8")
    assert report.ok and list(report.departures) == case.departures
    assert not conform(truncates, "topi", dtype="uint8", strict=True, shrink=False).ok


def repeats_rows(x, **arguments):
    y = right(x, **arguments)
    return y[:, :, [0] * y.shape[2]] if y.shape[3:] == (1,) and "antialias" in arguments else y


def lacks_packed_rows(x, **arguments):
    if arguments.get("layout") == "NCW4c":
        raise NameError("name 'ncw_pack_layout' is not defined")
    return right(x, "topi", **arguments)


def through_float32(x, **arguments):
    return right(x.astype("float32"), "topi", **arguments).astype(x.dtype)


@pytest.mark.parametrize(
    ("function", "convention", "filters", "cause"),
    [
        (cast(np.trunc, wraps=True), "topi", {"dtype": "uint8"}, "integers wrapped around"),
        (lacks_packed_rows, "topi", {"rank": 4, "mode": "linear"}, "the function raised NameError"),
        (through_float32, "topi", {"dtype": "int64"}, "values passed through float32"),
        (repeats_rows, "torch", {"mode": "bilinear", "dtype": "float32"}, "at width 1, the first"),
    ],
)
def test_a_bug_fails_even_if_the_real_library_has_it(function, convention, filters, cause):
    (found,) = {f.cause for f in conform(function, convention, shrink=False, **filters).failures}
    assert found.startswith(cause)


def test_unsupported_cases_neither_pass_nor_fail():
    def floats_only(x, **arguments):
        if x.dtype != "float32":
            raise NotImplementedError
        return right(x, **arguments)

    report = conform(floats_only, "torch", mode="bicubic")
    assert report.ok and {case.spec.dtype for case in report.passed} == {"float32"}
    assert len(report.passed + report.unsupported) == len(cases("torch", mode="bicubic"))
    assert not conform(floats_only, "torch", dtype="uint8").ok


def raises(x, **arguments):
    raise IndexError(f"index {x.shape[2]} is out of bounds for shape {x.shape}")


def scribbles(x, **arguments):
    y = right(x, **arguments)
    x[...] = 0
    return y


class Unreadable:
    def numpy(self):
        raise RuntimeError("it is on another device")


@pytest.mark.parametrize(
    ("function", "cause", "message"),
    [
        (raises, "the function raised IndexError", "out of bounds for shape (1, 1, 1"),
        (lambda x, **_: sys.exit(3), "the function raised SystemExit", "3"),
        (lambda x: x, "the function raised TypeError", "unexpected keyword argument"),
        (scribbles, "the function changed its input", "changed its input"),
        (lambda x, **_: None, "the result is not an array", "NoneType"),
        (lambda x, **a: right(x, **a).tolist(), "the result is not an array", "list"),
        (lambda x, **_: Unreadable(), "the result is not an array", "on another device"),
        (lambda x, **a: right(x, **a)[0], "the result has the wrong shape", "rank 3"),
        (lambda x, **a: right(x, **a)[..., 1:], "the result has the wrong shape", "axis 3"),
        (lambda x, **a: right(x, **a).astype("f8"), "the result has the wrong dtype", "float64"),
        (lambda x, **a: right(x, **a).astype(str), "the result has the wrong dtype", "<U"),
        (lambda x, **a: right(x, **a) * np.nan, "wrong values", "is nan"),
    ],
)
def test_a_function_that_misbehaves_is_one_failure(function, cause, message):
    report = conform(function, "torch", mode="lanczos", dtype="float32")
    assert not report.ok and not report.passed
    (found,) = {failure.cause for failure in report.failures}
    assert found.startswith(cause) and message in report.failures[0].message
    assert len(str(report).splitlines()) == 2


def test_ctrl_c_ends_the_run():
    def interrupted(x, **arguments):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        conform(interrupted, "torch")


def test_a_failure_shrinks_to_its_threshold():
    def off_from_column_40(x, **arguments):
        y = right(x, **arguments)
        y[..., 40:] += 3
        return y

    report = conform(off_from_column_40, "torch", mode="lanczos", dtype="float32")
    for failure in report.failures:
        case = failure.case
        assert (case.input.size, case.spec.out_shape) == (1, (1, 1, 1, 41))
        assert failure.original.input.size > 1
        with pytest.raises(AssertionError):
            case.check(off_from_column_40(case.input, **case.arguments))
    assert report.failures
    unshrunk = conform(off_from_column_40, "torch", mode="area", shrink=False)
    assert all(failure.case is failure.original for failure in unshrunk.failures)


def test_two_bugs_are_two_lines():
    def function(x, **arguments):
        if "opset" in arguments:
            raise NotImplementedError
        return right(x, "onnx", **arguments | {"antialias": 0, "cubic_coeff_a": -0.5})

    report = conform(function, "onnx", mode=["linear", "cubic"], dtype="float32", rank=4)
    found = {failure.cause for failure in report.failures}
    assert found == {"antialias was dropped", "the cubic coefficient was wrong"}


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


class Lazy:
    def __getattr__(self, name):
        raise Unprintable


def test_errors_of_an_error_or_of_a_lazy_result_do_not_end_the_run():
    def raises(x, **arguments):
        raise Unprintable

    for function, cause in (
        (raises, "raised Unprintable"),
        (lambda x, **_: Lazy(), "not an array"),
    ):
        report = conform(function, "onnx", dtype="bool", shrink=False)
        assert cause in report.failures[0].cause


def test_the_functions_floating_point_settings_end_with_its_call():
    def strict(x, **arguments):
        y = right(x, "onnx", **arguments)
        np.seterr(all="raise")
        return y

    before = np.geterr()
    with np.errstate(**before):
        assert conform(strict, "onnx", dtype="float16").ok and np.geterr() == before


@pytest.mark.parametrize("convention", ["onnx", "torch"])
def test_antialias_that_is_skipped_for_a_mild_reduction_is_caught(convention):
    def lazy(x, **arguments):
        spec = getattr(conventions, convention)(x.shape, x.dtype, **arguments)
        axes = (replace(a, stretch=Fraction(1)) if a.stretch < 1.25 else a for a in spec.axes)
        return resize(x, replace(spec, axes=tuple(axes)))

    mode = "linear" if convention == "onnx" else "bilinear"
    assert conform(lazy, convention, dtype="float32", mode=mode, shrink=False).failures


@EVERY
def test_shrinking_keeps_the_arguments_that_a_convention_needs(convention):
    case = cases(convention)[0]
    assert weight(shrink(case, lambda smaller: True)) < weight(case)
