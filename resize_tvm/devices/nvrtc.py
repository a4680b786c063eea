"""Compiling with NVRTC, for machines that have torch's CUDA build and no toolkit."""

from __future__ import annotations

from functools import cache

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_TRAITS = ["is_same", "is_same_v", "is_integral", "is_signed", "is_unsigned", "is_floating_point"]
_HEADERS = {
    # Stand-ins for two headers that TVM's source includes and torch's wheels lack. The source
    # names the type traits, but never uses them.
    "cuda/std/cstdint": [
        f"typedef {sign}signed {name} {sign[:1]}int{bits}_t;"
        for bits, name in _INTEGERS.items()
        for sign in ("", "un")
    ],
    "cuda/std/type_traits": [f"struct {name};" for name in (*_TRAITS, "enable_if", "conditional")],
}


@cache
def release() -> int | None:
    """Returns the major release of CUDA that the installed NVRTC is from, if there is one."""
    try:
        from cuda.bindings import nvrtc

        return nvrtc.nvrtcVersion()[1]
    except (ImportError, RuntimeError):
        return None


def cubin(source: str, arch: str) -> bytes:
    """Compiles ``source`` for an architecture such as "sm_90", without fast math."""
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    names = [name.encode() for name in _HEADERS]
    texts = [f"namespace cuda::std {{ {' '.join(text)} }}".encode() for text in _HEADERS.values()]
    includes = find_nvidia_header_directory("cudart") or "."
    options = [word.encode() for word in (f"-arch={arch}", "-std=c++17", "-w", f"-I{includes}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", len(names), texts, names)
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if failed:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC failed:\n{log[:-1].decode(errors='replace')[:4000]}")
        binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, binary)
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
