"""Compile a resize, run it, compare it with the reference and time it.

The options mean what they do in torch's interpolate. Without FILE, ten built-in cases are run.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import options, output

if TYPE_CHECKING:
    from ..tools.checking.verify import Request, Verdict

_SIZE = 224, 224
_LAYOUTS = ("HW", "HWC", "CHW", "NHWC", "NCHW")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="an image or a .npy array")
    either("--size", type=options.size, metavar="HxW", help="height first (default 224x224)")
    either("--scale", type=options.scale, metavar="S", help="a factor, or two as in 0.5x0.25")
    add("--mode", type=options.mode, help=f"{', '.join(options.MODES)} (default bilinear)")
    add("--antialias", action="store_true", help="antialias when downsampling; lanczos always does")
    add("--layout", type=str.upper, choices=_LAYOUTS, help="the axis order of a .npy array")
    add("-o", "--output", type=Path, metavar="OUT", help="write the result to an image or a .npy")
    options.add_target(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    cases = _file(args) if args.file else _grid(args)
    ok = all(case["ok"] for case in cases)
    written = args.output if ok else None
    if args.json:
        fields = {"ok": ok, "target": args.target, "file": args.file, "output": written}
        output.print_json("verify", {**fields, "cases": cases})
        return int(not ok)
    _print(cases)
    if args.output:
        output.say(f"Wrote {written}" if written else f"{args.output} was not written")
    return int(not ok)


def _file(args: argparse.Namespace) -> list[dict[str, Any]]:
    from ..tools import files
    from ..tools.checking import verify

    loaded, mode = files.read(args.file), args.mode or "bilinear"
    if args.output and args.output.exists() and args.output.samefile(args.file):
        raise ValueError(f"cannot write {args.output}: it is the input, so choose another name")
    if loaded.layout and args.layout not in (None, loaded.layout):
        raise ValueError(f"--layout is for .npy files, and this image is {loaded.layout}")
    loaded = loaded._replace(
        layout=loaded.layout or args.layout or files.layout_of(loaded.array.shape)
    )
    size = args.size or (None if args.scale else _SIZE)
    request = verify.Request(size, args.scale, mode, args.antialias or mode == "lanczos")
    spec = verify.spec_of(loaded.array, loaded.layout, request)
    if args.output:
        files.check_output(args.output, loaded)
    verdict = verify.verify(loaded.array, spec, args.target)
    if args.output and verdict.comparison.ok:
        files.write(args.output, loaded._replace(array=verdict.result))
    if loaded.turned:
        output.note("The image was first turned upright, as its EXIF orientation says")
    if loaded.mode.endswith("A"):
        output.note(
            "Alpha is resized as one more channel, as in torch: colours are not premultiplied"
        )
    return [_case(loaded.array, loaded.layout, request, verdict)]


def _grid(args: argparse.Namespace) -> list[dict[str, Any]]:
    from ..tools.checking import verify

    if args.output or args.layout:
        raise ValueError("-o and --layout need a FILE")
    grid = list(verify.grid(args.size, args.scale, args.mode, args.antialias))
    specs, cases = [verify.spec_of(*case) for case in grid], []
    with output.progress("verify", len(grid)) as step:
        for (x, layout, request), spec in zip(grid, specs, strict=True):
            cases.append(_case(x, layout, request, verify.verify(x, spec, args.target)))
            step(f"{x.dtype} {request.mode}")
    return cases


def _case(x: Any, layout: str, request: Request, verdict: Verdict) -> dict[str, Any]:
    return {
        "ok": verdict.comparison.ok,
        "dtype": x.dtype.name,
        "layout": layout,
        "shape": x.shape,
        "out_shape": verdict.result.shape,
        "mode": request.mode,
        "antialias": request.antialias,
        "error": verdict.comparison.error,
        "overflows": verdict.comparison.overflows,
        "message": verdict.comparison.message,
        "build_seconds": verdict.build_seconds,
        "seconds": verdict.seconds,
    }


def _print(cases: list[dict[str, Any]]) -> None:
    rows = [
        [
            f"{case['dtype']} {case['layout']}",
            output.dimensions(case["shape"]),
            output.dimensions(case["out_shape"]),
            case["mode"] + " aa" * case["antialias"],
            f"{case['error']:.0e}" if 0 < case["error"] < 1 else f"{case['error']:.3g}",
            output.duration(case["seconds"]),
            "ok" if case["ok"] else "wrong",
        ]
        for case in cases
    ]
    columns = ["data", "input", "output", "mode", "error", "a call", ""]
    output.print_table(columns, rows, right=columns[4:6])
    for number, case in enumerate(cases, 1):
        if not case["ok"] or case["overflows"]:
            output.say(f"Row {number}: {case['message']}")
    right, built = (sum(case[key] for case in cases) for key in ("ok", "build_seconds"))
    output.say(
        f"\nMatching the reference: {right} of {len(cases)}. Built in {output.duration(built)}."
    )
