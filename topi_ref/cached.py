"""A `cached_property` that is safe to fork under."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """`functools.cached_property` without its lock.

        Before Python 3.12 all instances share one lock while a value is computed. A child that is
        forked at that moment waits for it forever. Here, racing threads may each compute the value,
        and all get the one that was stored first.
        """

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
