"""The `Tiled` routine, and the order of its phases."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx

from ..cuda_builder import CudaBuilder
from .block import Block, Shape
from .horizontal import horizontal_pass
from .load import Loader
from .store import store_tile


@dataclass(frozen=True)
class Tiled(Shape):
    """The tiled kernel's routine: it fills the tile chunk by chunk, and then stores it."""

    def func(self) -> tirx.PrimFunc:
        w = CudaBuilder(self.types.index)
        with w.launch(w.size("blocks"), self.threads, self.registers) as (index, thread):
            block = Block(w, self, index, thread)
            with block.bands() as band:
                loader = Loader(block, band)
                with block.chunks(band) as chunk:
                    loader.load(chunk)
                    w.barrier()
                    horizontal_pass(block, chunk)
                    w.barrier()
            store_tile(block)
        return w.func()
