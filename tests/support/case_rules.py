"""The conventions as the conformance cases use them, whichever libraries are installed."""

from functools import partial

from topi_ref import conventions
from topi_ref.conformance.case import suite_of


def release_of(convention):
    """The keywords that select the release of the library whose values the cases hold."""
    version = suite_of(convention).version
    return {"version": version} if version else {}


def rule_of(convention):
    return partial(getattr(conventions, convention), **release_of(convention))
