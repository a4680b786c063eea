"""Keeps old pickles of a `Spec` loadable: they import these classes from this module."""

from .spec.axis import Axis
from .spec.lattice import Lattice

__all__ = ["Axis", "Lattice"]
