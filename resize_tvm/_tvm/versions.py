"""The exact release of TVM that this package needs, checked before TVM is imported."""

from __future__ import annotations

from functools import cache

PINS = {"apache-tvm": "0.27.0.post1", "apache-tvm-ffi": "0.1.14.post1"}
"""TVM renames its IR classes in every release, and later ffi releases crash this one."""


@cache
def check_tvm() -> None:
    """Raises `ImportError` unless the pinned releases are the installed ones."""
    from importlib import metadata  # It takes as long to import as a warm process to start.

    for name, wanted in PINS.items():
        try:
            found = metadata.version(name)
        except metadata.PackageNotFoundError:
            found = "none"
        if found != wanted:
            command = " ".join(f"{name}=={version}" for name, version in PINS.items())
            raise ImportError(
                f"resize_tvm needs {name} {wanted} but found {found}: pip install {command} "
                "(topi_ref works beside any TVM)"
            )
