"""The compiler's own knobs: a numba pipeline that tells LLVM how to treat each innermost loop."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import analysis, compiler, compiler_machinery, typed_passes
from numba.core import lowering as numba_lowering


def hinted_lowering(width: int, interleave: int, unroll: int, reorder: bool) -> Any:
    """A lowering pass with these hints; zero leaves a choice to LLVM.

    A width or an interleave count licenses LLVM to reorder float sums. Unless `reorder`, a loop that may carry
    such a sum gets only the unroll count.
    """

    class HintedLower(numba_lowering.Lower):
        def post_lower(self) -> None:
            super().post_lower()
            loops = analysis.compute_cfg_from_blocks(self.blocks).loops()
            for loop in loops.values():
                if not any(header in loop.body and header != loop.header for header in loops):
                    self.hint(loop)

        def hint(self, loop: Any) -> None:
            wishes = {"vectorize.width": width, "interleave.count": interleave, "unroll.count": unroll}
            if not reorder and self.carries_floats(loop):
                wishes = {"unroll.count": unroll}
            module, header = self.module, self.blkmap[loop.header]
            hints = [
                module.add_metadata([ir.MetaDataString(module, f"llvm.loop.{name}"), ir.IntType(32)(value)])
                for name, value in wishes.items()
                if value
            ]
            node = module.add_metadata([ir.MetaDataString(module, f"{self.function.name} {loop.header}"), *hints])
            node.operands = (node, *hints)  # LLVM wants a loop's node to name itself first
            for block in self.function.blocks:
                jump = block.terminator
                if hints and jump is not None and header in jump.operands and block not in self.entries(loop):
                    jump.set_metadata("llvm.loop", node)

        def entries(self, loop: Any) -> list[Any]:
            return [self.blkmap[label] for label in loop.entries]

        def carries_floats(self, loop: Any) -> bool:
            """Whether the loop reads a float that an earlier iteration made, in a variable or in a fixed cell."""
            blocks = {label: self.blocks[label] for label in loop.body}
            uses = analysis.compute_use_defs(blocks)
            carried = set().union(*uses.usemap.values()) & set().union(*uses.defmap.values())
            statements = [statement for block in blocks.values() for statement in block.body]
            stored = {s.target.name for s in statements if "SetItem" in type(s).__name__}
            read = {s.value.value.name for s in statements if "getitem" in getattr(getattr(s, "value", 0), "op", "")}
            kinds = [str(self.fndesc.typemap.get(name)) for name in carried | (stored if read else set()) & read]
            return any("float" in kind or "complex" in kind for kind in kinds)

    class HintedLowering(typed_passes.NativeLowering):
        lowering_class = HintedLower

    HintedLowering._name = f"hinted_lowering_{id(HintedLowering)}"
    return compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)(HintedLowering)


def hinted(width: int = 0, interleave: int = 0, unroll: int = 0, reorder: bool = False) -> Any:
    """The pipeline for `numba.njit(pipeline_class=)`."""
    replacement = hinted_lowering(width, interleave, unroll, reorder)

    class Hinted(compiler.CompilerBase):
        def define_pipelines(self) -> list[Any]:
            manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            manager.passes = [(replacement if p is typed_passes.NativeLowering else p, d) for p, d in manager.passes]
            manager.finalize()
            return [manager]

    return Hinted
