"""The compiler's own knobs: a numba pipeline that tells LLVM how to treat each innermost loop."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from llvmlite import binding, ir
from numba.core import analysis, compiler, compiler_machinery, typed_passes
from numba.core import lowering as numba_lowering


@contextlib.contextmanager
def without_remarks() -> Iterator[None]:
    """LLVM writes to the process's stderr about each hint that it cannot follow. Pass on everything but that."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # there may be no stderr, or no temporary folder
            caught = stack.enter_context(tempfile.TemporaryFile())
            stderr = stack.enter_context(open(os.dup(2), "wb"))
            stack.callback(lambda: stderr.writelines(line for line in caught if b"<unknown>:0:0: " not in line))
            stack.callback(caught.seek, 0)
            stack.callback(os.dup2, stderr.fileno(), 2)
            os.dup2(caught.fileno(), 2)
        yield


def optimise_with_hints(library: Any, reorder: bool) -> None:
    """LLVM takes a width as leave to reorder float sums. Unless `reorder`, only fastmath gives that leave here."""
    optimise = library._optimize_final_module

    def optimise_once() -> None:
        binding.set_option("", f"-hints-allow-reordering={int(reorder)}")
        try:
            with without_remarks():
                optimise()
        finally:
            binding.set_option("", "-hints-allow-reordering=1")
        # A caller optimises this code again, so a hint that was not followed must not stay behind.
        text, name = str(library._final_module), library._final_module.name
        if "llvm.loop.vectorize.width" in text:
            library._final_module = binding.parse_assembly(text.replace("llvm.loop.vectorize.width", "spent.width"))
            library._final_module.name = name

    library._optimize_final_module = optimise_once


class HintedLower(numba_lowering.Lower):
    """Follows `metadata["hints"]`: a width, an interleave count, an unroll count and leave to reorder."""

    def post_lower(self) -> None:
        super().post_lower()
        *counts, reorder = self.metadata.get("hints", [False])
        if any(counts):
            optimise_with_hints(self.library, reorder)
            loops = analysis.compute_cfg_from_blocks(self.blocks).loops()
            for loop in loops.values():
                if not any(header in loop.body and header != loop.header for header in loops):
                    self.hint(loop, counts)

    def hint(self, loop: Any, counts: list[int]) -> None:
        module, header = self.module, self.blkmap[loop.header]
        hints = [
            module.add_metadata([ir.MetaDataString(module, f"llvm.loop.{name}"), ir.IntType(32)(count)])
            for name, count in zip(("vectorize.width", "interleave.count", "unroll.count"), counts, strict=True)
            if count
        ]
        node = module.add_metadata([ir.MetaDataString(module, f"{self.function.name} {loop.header}"), *hints])
        node.operands = (node, *hints)  # LLVM wants a loop's node to name itself first
        entries = [self.blkmap[label] for label in loop.entries]
        for block in self.function.blocks:
            if block.terminator is not None and header in block.terminator.operands and block not in entries:
                block.terminator.set_metadata("llvm.loop", node)


class HintedLowering(typed_passes.NativeLowering):
    _name = f"hinted_lowering_{id(HintedLower)}"  # each exported kernel registers a copy of its own
    lowering_class = HintedLower


compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)(HintedLowering)


def hintable_passes(state: Any) -> Any:
    """numba's own passes, with the lowering that follows hints."""
    manager = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
    manager.passes = [(HintedLowering if p is typed_passes.NativeLowering else p, d) for p, d in manager.passes]
    manager.finalize()
    return manager


def hinted(width: int = 0, interleave: int = 0, unroll: int = 0, reorder: bool = False) -> Any:
    """The pipeline for `numba.njit(pipeline_class=)`. Zero leaves a choice to LLVM."""

    class Hinted(compiler.CompilerBase):
        def define_pipelines(self) -> list[Any]:
            self.state.metadata["hints"] = (width, interleave, unroll, reorder)
            return [hintable_passes(self.state)]

    return Hinted
