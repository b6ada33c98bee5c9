"""`looplab train`: the training loop from the command line, so that a nightly job can run it."""

from __future__ import annotations

import argparse
import runpy
from pathlib import Path
from typing import Any

from toolkit.core.errors import LooplabError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="where policy.npz and the checkpoint go; training resumes from what is there")
    add("--table", help="train on a recorded table: avx2, generated-avx2 or a file (default: time them here, once)")
    add("--live", action="store_true", help="build and time the programs in every iteration")
    add("--programs", type=Path, help="a Python file with a list PROGRAMS of Benchmarks (default: the suite)")
    add("--iterations", type=int, default=30, help="train until there are so many in all (default: 30)")
    add("--more", type=int, help="train for so many more iterations instead")
    add("--log", type=Path, help="first learn from what the training in this other folder has logged")
    add("--widths", action="store_true", help="use the width and interleaving actions only")
    add("--seed", type=int, default=0)


def benchmarks(file: Path | None) -> list[Any]:
    from toolkit.heuristic.benchmark import Benchmark
    from toolkit.lab.heuristic.suite import suite

    if file is None:
        return suite()
    found = runpy.run_path(str(file)).get("PROGRAMS") if file.is_file() else None
    if not isinstance(found, list) or not found or not all(isinstance(program, Benchmark) for program in found):
        raise LooplabError(f"{file} must be a Python file that defines PROGRAMS, a list of Benchmarks.")
    return found


def programs_of(options: argparse.Namespace, actions: tuple[int, ...]) -> Any:
    from toolkit.lab.heuristic.table import load_timings

    if options.table:
        return load_timings(options.table)
    from toolkit.lab.heuristic.recording import Live, record

    chosen, path = benchmarks(options.programs), options.folder / "timings.json.gz"
    if options.live:
        return Live(chosen)
    while left := record(chosen, path, actions, seconds=30):
        print(f"{len(chosen) - left} of {len(chosen)} programs timed", flush=True)
    return load_timings(path)


def main(options: argparse.Namespace) -> int:
    import statistics

    from toolkit.heuristic.actions import EVERY, WIDTHS
    from toolkit.lab.heuristic.table import load_timings
    from toolkit.lab.heuristic.training import Training, checkpoint

    if options.table and (options.live or options.programs):
        raise LooplabError("--table replays a recording, so it goes with neither --live nor --programs.")
    if min(options.iterations, options.more or 0, options.seed) < 0 or options.folder.is_file():
        raise LooplabError("Give a folder, not a file, and no negative --iterations, --more or --seed.")
    actions, logged = WIDTHS if options.widths else EVERY, Training.load(options.log) if options.log else None
    if checkpoint(options.folder).exists():
        training = Training.load(options.folder)
        if (training.policy.actions == WIDTHS) != options.widths:
            raise LooplabError(f"{options.folder} was begun {'without' if options.widths else 'with'} --widths.")
        actions = training.policy.actions
    else:
        timed = load_timings(options.table).actions if options.table and not options.widths else EVERY
        actions = actions if set(WIDTHS) <= set(timed) else timed  # a table of schedules alone
        training = Training(logged.policy.instructions if logged else "", actions, options.seed)
    for observations in logged.log if logged else ():
        if observations not in training.log:
            training.learn(observations)
    total = options.iterations if options.more is None else len(training.log) + options.more
    programs = programs_of(options, actions) if len(training.log) < total else None
    while programs and len(training.log) < total:
        training.step(programs)
        training.save(options.folder)
        mean = statistics.geometric_mean(reward for _, _, reward in training.log[-1])
        print(f"iteration {len(training.log)}: the actions tried ran at {mean:.2f} times the default", flush=True)
    if not training.log:
        raise LooplabError("There is nothing to learn from. Ask for one iteration or more.")
    training.save(options.folder)
    print(f"Use it with tk.jit(policy=...) or LOOPLAB_POLICY: {options.folder / 'policy.npz'}")
    return 0
