"""`check`: a finding for each node that resizes or samples, and for each whole-model import."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from topi_ref import Spec

from . import attempts, wording
from .attempts import CANNOT_IMPORT, CANNOT_RUN, CRASHED, DISPUTED, OK, UNCHECKED, WRONG, Attempt
from .engines import IMPORTERS, OURS, RUNTIMES, STOCK
from .imports import Import
from .models import Model, read_model
from .pool import Pool
from .probes import probes
from .samplers import SamplingCall
from .sites import ResizeCall, Site
from .whole import Run

FAULTS = (WRONG, CANNOT_IMPORT, CRASHED)
_SEVERITY = (OK, CANNOT_RUN, DISPUTED, *FAULTS)
"""The statuses, from the best to the worst."""


@dataclass(frozen=True)
class Verdict:
    """One engine's result on one node. ``error`` is None if no values could be compared."""

    engine: str
    status: str
    error: float | None = None
    cause: str = ""


@dataclass(frozen=True)
class Finding:
    """The verdicts of stock TVM, resize-tvm and the model's framework on one node.

    ``notes`` are remarks that do not change a verdict: disputes, ties, export guards, and an
    importer that cannot import the whole model.
    """

    name: str
    spec: Spec | None
    convention: str
    stock: Verdict
    ours: Verdict
    framework: Verdict
    cause: str = ""
    remedy: str = ""
    notes: tuple[str, ...] = ()
    operator: str = "resize"
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    out_shape: tuple[int, ...] | None = None

    @property
    def ok(self) -> bool:
        """Whether the node was checked, and neither stock TVM nor resize-tvm is at fault."""
        return all(v.status in (OK, DISPUTED) for v in (self.stock, self.ours))

    @property
    def error(self) -> float | None:
        """The worst error of stock TVM and resize-tvm; if either is at fault, of those that are."""
        verdicts = [v for v in (self.stock, self.ours) if self.ok or v.status in FAULTS]
        return max((v.error for v in verdicts if v.error is not None), default=None)


class Findings(list[Finding]):
    """A list with a `Finding` for each node.

    ``stock`` and ``ours`` are the results of importing the whole model in stock TVM and in
    resize-tvm. ``runs`` are those of running ours, at one or two sizes.
    """

    def __init__(
        self,
        findings: Sequence[Finding],
        stock: Import,
        ours: Import,
        runs: Sequence[Run],
        notes: Sequence[str],
    ) -> None:
        super().__init__(findings)
        self.stock, self.ours, self.runs, self.notes = stock, ours, tuple(runs), tuple(notes)

    def exit_status(self, roles: Sequence[str]) -> int:
        """Returns 0 if ``roles``, of "stock" and "ours", pass; 1 for a fault; else 2."""
        results = {getattr(finding, role).status for finding in self for role in roles}
        results |= {run.status for run in self.runs}
        imports = {getattr(self, role).status for role in roles}
        if results.intersection(FAULTS):
            return 1
        # What is unchecked lacks an input, and the user has to give that first.
        return 2 if UNCHECKED in results | imports else int(imports != {OK})

    @property
    def ok(self) -> bool:
        """Whether everything was checked, and neither stock TVM nor resize-tvm is at fault."""
        return not self.exit_status(("stock", "ours"))

    @property
    def ours_ok(self) -> bool:
        """Like `ok`, whatever stock TVM does."""
        return not self.exit_status(("ours",))


class Examined(NamedTuple):
    """A finding, with the worst attempt of each engine that is at fault."""

    finding: Finding
    faults: dict[str, Attempt]


def _all_engines(pool: Pool, probe: ResizeCall | SamplingCall) -> tuple[Attempt, ...]:
    """Returns the attempts of stock TVM, resize-tvm and the framework's runtime on ``probe``."""
    stock, ours, native = (pool.attempt(probe, e) for e in (STOCK, OURS, RUNTIMES[probe.framework]))
    if native.status == WRONG:
        # The runtime defines the operator in practice, so stock TVM is not at fault if it deviates
        # from the rule in the same way.
        if stock.status == WRONG and stock.cause == native.cause != attempts.UNEXPLAINED:
            stock = stock._replace(status=DISPUTED)
        native = native._replace(status=DISPUTED)
    return stock, ours, native


def _worst(runs: Sequence[Attempt]) -> Attempt:
    """Combines one engine's attempts on a node's probes: the worst, with all causes and ties."""
    worst = max(runs, key=lambda attempt: (_SEVERITY.index(attempt.status), attempt.error or 0))
    causes = dict.fromkeys(attempt.cause for attempt in runs if attempt.status == worst.status)
    return worst._replace(cause=", ".join(causes), ties=sum(attempt.ties for attempt in runs))


def _notes(call: ResizeCall | SamplingCall, runs: dict[str, Attempt]) -> Iterator[str]:
    runtime = RUNTIMES[call.framework]
    disputes = [*dict.fromkeys(wording.disputes(call))] if isinstance(call, ResizeCall) else []
    native = runs[runtime]
    if native.status == DISPUTED:
        rule = "the ONNX standard" if call.framework == "onnx" else "exact arithmetic"
        follower = f", and {STOCK} does the same" * (runs[STOCK].status == DISPUTED)
        disputes.append(f"{runtime} deviates from {rule} ({native.cause}){follower}")
    if disputes:
        yield f"implementations disagree: {', and '.join(disputes)}"
    if native.status == CANNOT_RUN:
        yield f"{runtime} cannot run this node"
    if tied := [f"{attempt.ties} in {engine}" for engine, attempt in runs.items() if attempt.ties]:
        yield f"outputs that took the other sample at a tie, which is allowed: {', '.join(tied)}"


def _examined(site: Site, call: ResizeCall | SamplingCall, runs: dict[str, Attempt]) -> Examined:
    faults = {engine: attempt for engine, attempt in runs.items() if attempt.status in FAULTS}
    stock, ours, native = (Verdict(e, t.status, t.error, t.cause) for e, t in runs.items())
    if site.broken_guard and STOCK not in faults:
        stock = Verdict(
            STOCK, WRONG, None, f"it keeps the size that was frozen for {site.broken_guard}"
        )
    if isinstance(call, ResizeCall):
        rule, out_shape = wording.convention(call), call.spec.out_shape
    else:
        rule, out_shape = call.convention, call.out_shape
    notes, shapes = (*_notes(call, runs), *site.notes), (call.dtype, call.shape, out_shape)
    finding = Finding(
        site.name, site.spec, rule, stock, ours, native, "", "", notes, site.operator, *shapes
    )
    return Examined(finding, faults)


def _explained(finding: Finding, site: Site, blocked: bool) -> Finding:
    """Returns ``finding`` with the cause and the remedy that follow from its verdicts.

    ``blocked`` says that our importer cannot import the whole model, and so is no remedy yet.
    """
    faults = {v.engine: v.cause for v in (finding.stock, finding.ours) if v.status in FAULTS}
    causes = [cause if list(faults) == [STOCK] else f"{e}: {cause}" for e, cause in faults.items()]
    remedy = f"import with resize_tvm.{IMPORTERS[site.framework]}" if faults else ""
    if remedy and blocked:
        remedy = f"replace what blocks the import of the whole model, and then {remedy}"
    if site.broken_guard:
        remedy = "export again with a size that stays dynamic"
    elif OURS in faults:
        refused = finding.ours.status == CANNOT_IMPORT and faults[OURS].startswith("ValueError")
        remedy = (
            "change the model" if refused else "report it to resize-tvm with the file from --repro"
        )
    return replace(finding, cause="; ".join(causes), remedy=remedy)


def _unchecked(site: Site) -> Examined:
    stock, ours, native = (Verdict(e, UNCHECKED) for e in (STOCK, OURS, RUNTIMES[site.framework]))
    words = site.problem, site.remedy, site.notes, site.operator
    return Examined(Finding(site.name, None, "", stock, ours, native, *words), {})


def _probes(call: ResizeCall | SamplingCall) -> Sequence[ResizeCall | SamplingCall]:
    return probes(call) if isinstance(call, ResizeCall) else [call.probe()]


def examine(sites: Sequence[Site], pool: Pool) -> list[Examined]:
    """Runs and judges each of ``sites`` on its own. A probe that several share runs once."""
    plans = {call: _probes(call) for call in dict.fromkeys(s.call for s in sites) if call}
    results = pool.each("checking", _all_engines, [p for plan in plans.values() for p in plan])

    def judged(site: Site) -> Examined:
        if site.call is None:
            return _unchecked(site)
        worst = map(_worst, zip(*(results[probe] for probe in plans[site.call]), strict=True))
        runs = dict(zip((STOCK, OURS, RUNTIMES[site.framework]), worst, strict=True))
        return _examined(site, site.call, runs)

    return [*map(judged, sites)]


def _is_called(site: Site, name: str | None) -> bool:
    """Whether ``site`` is the node ``name``. A torch site's name also has its modules' path."""
    return name == (site.name.rpartition("/")[2] if site.framework == "torch" else site.name)


def _in_model(finding: Finding, site: Site, role: str, whole: Import) -> Finding:
    """Updates ``finding`` for an importer that passes the node alone but fails on the model.

    If this node is what blocks the import, the verdict becomes "cannot import". Otherwise the
    finding gains a note. ``role`` is "stock" or "ours".
    """
    if whole.status not in FAULTS or getattr(finding, role).status not in (OK, DISPUTED):
        return finding
    for blocker in whole.blockers:
        if any(_is_called(site, name) for name in blocker.nodes):
            cause = f"it passes on its own, but fails to import within the model ({blocker.cause})"
            changes: dict[str, Any] = {role: Verdict(whole.engine, CANNOT_IMPORT, None, cause)}
            return replace(finding, **changes)
    note = f"{whole.engine} cannot import the whole model"
    return replace(finding, notes=(*finding.notes, note))


def _excused(run: Run, model: Model, pool: Pool) -> Run:
    """Returns ``run`` as disputed, if it first differs at a node where only we follow the rule."""
    if run.status != WRONG or not any(_is_called(site, run.node) for site in model.sites):
        return run
    shapes = {name: shape for name, shape in run.shapes.items() if len(shape) > 1}
    sites = read_model(model.source, {**model.given, **shapes}).sites
    for finding, _ in examine([site for site in sites if _is_called(site, run.node)], pool):
        if finding.ours.status == OK and finding.notes:
            return replace(run, status=DISPUTED, cause=f"{run.cause}: {finding.notes[0]}")
    return run


def examine_model(model: Model, pool: Pool, run: bool = True) -> tuple[Findings, list[Examined]]:
    """Returns the findings on ``model``, and for each node its failed attempts too."""
    ours, stock = (pool.attempt_import(model, engine) for engine in (OURS, STOCK))
    results = []
    for site, (finding, faults) in zip(model.sites, examine(model.sites, pool), strict=True):
        for role, whole in (("stock", stock), ("ours", ours)):
            finding = _in_model(finding, site, role, whole)
        if site.call:
            finding = _explained(finding, site, blocked=ours.status in FAULTS)
        results.append(Examined(finding, faults))
    runs = pool.attempt_runs(model) if run and ours.status == OK else ()
    runs = [_excused(each, model, pool) for each in runs]
    notes = [*model.notes, *(f"{each.title}: {each.cause}" for each in runs if each.status != OK)]
    return Findings([each.finding for each in results], stock, ours, runs, notes), results


def check(model: Any, inputs: Any = None, *, run: bool = True) -> Findings:
    """Finds the resizes of ``model`` that TVM gets wrong, and says why.

    Each resize, ``grid_sample``, ``affine_grid`` and ``roi_align`` runs alone in stock TVM, in
    resize-tvm and in the model's framework, and is compared with the reference. Returns a list with
    a finding for each such node. The list also says whether the whole model imports, and
    unless ``run`` is false, whether resize-tvm then gives the outputs of its framework.

    ``model`` is the path of an .onnx, .tflite or .pt2 file, an ONNX ``ModelProto``, a
    ``tflite.Model``, an ``ExportedProgram`` or an ``nn.Module``. Loading a .pt2 file can run code
    that it holds.

    ``inputs`` maps the name of each dynamic input to its shape. For an ONNX input that holds sizes
    or scales, give its values instead. For an ``nn.Module``, give shapes or tensors by the
    parameter names of ``forward``, or a tuple of example arguments.
    """
    found = read_model(model, inputs)
    with Pool(found.framework) as pool:
        return examine_model(found, pool, run)[0]
