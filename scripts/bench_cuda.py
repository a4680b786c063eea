"""Check the default CUDA kernels on large tensors, and time them beside torch and a device copy.

This exports them to a folder, prints the emulator's counts of their memory accesses, and starts the
folder's run.py. Only that last step needs a GPU, with cuda-bindings and NVRTC.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from resize_tvm.devices.targets import resolve_target
from resize_tvm.tools.tuning.bundle import export
from resize_tvm.tools.tuning.workloads import torch_workload

COUNTS = ("load_efficiency", "store_efficiency", "bytes_per_load", "bank_conflicts", "traffic")
FRAMES = (8, 3, 1080, 1920)
WORKLOADS = [
    torch_workload((8, 64, 128, 128), "float32", "nearest", size=256),
    torch_workload((8, 64, 128, 128), "float32", "bilinear", size=256),
    torch_workload((16, 256, 64, 64), "float16", "bilinear", True, size=128),
    torch_workload(FRAMES, "float32", "bilinear", size=(540, 960)),
    torch_workload(FRAMES, "float32", "bilinear", size=224, antialias=True),
    torch_workload(FRAMES, "float32", "bicubic", size=(540, 960), antialias=True),
    torch_workload((32, *FRAMES[1:]), "uint8", "bilinear", True, size=224, antialias=True),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    folder = parser.parse_args().folder
    try:
        results = export(folder, WORKLOADS, resolve_target("cuda"), 1, lambda: None)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    print("Counted by emulation, not timed:")
    for (name, _), result in zip(WORKLOADS, results, strict=True):
        (default,) = result.candidates
        figures = [f"{key} {default[key]:.2f}" for key in COUNTS if default[key] is not None]
        print(f"  {name}\n    {', '.join(figures) or 'not counted: is g++ installed?'}")
    print(f"Exported to {folder}. Its run.py also runs on another machine.", flush=True)
    sys.exit(subprocess.run([sys.executable, folder / "run.py"]).returncode)
