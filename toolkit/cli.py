"""The `looplab` command. It exits with 0 when all is well, 1 after an error, 2 for wrong usage and 130 on Ctrl-C."""

from __future__ import annotations

import argparse
import ast
import contextlib
import json
import math
import operator
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import toolkit as tk
from toolkit.core.errors import LooplabError

if TYPE_CHECKING:
    from toolkit.scripts.runner import Command
    from toolkit.tuning.run import Run

SEARCHERS = ("guided", "genetic", "annealing", "random")
GROUPS = ("", "spaces", "corpus", "sizes", "live", "fewshot", "heuristic", "generated", "unseen", "hard")
RUN_HELP = """Run a script, or a module after -m, as `python` would, with its hot regions compiled. Options of Looplab's
stand before the script, and the program's own arguments after it."""
TUNE_HELP = """Run a script once and tune its hot regions, as in `looplab tune script.py --seconds 60 -- ARGUMENTS` or
`looplab tune -m module`. Or tune a template, as in `looplab tune matmul m=512 n=512 k=512`, or a function in a file or
a module, as in `looplab tune blur.py:blur 'float32[500,500]' 3` or `looplab tune images.filters:blur`. Each argument of
a function is a Python literal, a .npy file, or a random array written as dtype[shape]. Without arguments, the module's
own `example()` must return them."""
EXPORT_HELP = """Write a stored run's winner (.py), or its trials (.csv, or .json for T4). If the name is that of a file
of winners, write all its kernels as one module."""
CHECK_HELP = """Exit with 1 if a file of winners is damaged, or if one of them no longer fits its function. This imports
the modules that the file names, from the current folder or the installed packages. Nothing is tuned or timed."""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="looplab", description="Learned autotuning of plain Python loop nests.")
    top.add_argument("--version", action="version", version=f"looplab {tk.__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, summary: str, *names: str, description: str | None = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__, help=summary, description=description or summary)
        sub.set_defaults(run=run)
        for name in names:
            sub.add_argument(name)
        return sub

    running = command(run, "run a script with its hot regions compiled", "script", description=RUN_HELP)
    running.add_argument("arguments", nargs=argparse.REMAINDER, help="the program's own")
    running.add_argument("--threads", type=int, help="let regions use so many threads (by default one)")
    running.add_argument("--winners", metavar="FILE.json", help="use the winners that `looplab tune` wrote there")
    sub = command(tune, "tune a script, a template or a function", "kernel", description=TUNE_HELP)
    sub.add_argument("arguments", nargs="*", help="a script's or a function's arguments, or a template's sizes")
    for own in (running, sub):
        own.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
        own.add_argument("--exact", action="store_true", help="keep every bit of the results")
        own.add_argument(
            "--package", action="append", default=[], metavar="NAME", help="speed up this installed package too"
        )
    sub.add_argument("--stop-after", type=float, metavar="SECONDS", help="cut a script short after so long")
    sub.add_argument("--report", metavar="FILE.html", help="write a script's report there too")
    sub.add_argument("--trials", type=int, help="stop after so many trials")
    sub.add_argument("--seconds", type=float, help="stop after so long (20 if no limit is given)")
    sub.add_argument("--patience", type=int, help="stop after so many trials without improvement")
    sub.add_argument("--searcher", choices=SEARCHERS, default="guided")
    sub.add_argument("--dtype", choices=("float32", "float64"), default="float32", help="of a template's arrays")
    sub.add_argument("--threads", type=int)
    sub.add_argument("--seed", type=int)
    sub.add_argument("--name", help="store the run under this name, or resume it")
    sub.add_argument("--export", metavar="FILE.py", help="write the winner as a module")
    sub.add_argument("--winners", metavar="FILE.json", help="add the winner to this file of winners")
    sub = command(check, "check that a file's winners still fit their functions", description=CHECK_HELP)
    sub.add_argument("file", nargs="?", default="winners.json", help="by default winners.json")
    sub.add_argument("modules", nargs="*", help="further modules to import, which make kernels of others' functions")
    command(runs, "list the stored runs")
    showing = command(show, "show a stored run", "name")
    for own in (commands.choices["tune"], showing):
        own.add_argument("--source", action="store_true", help="print the generated code too")
    command(export, "write a run, or a file of winners, as a module", "name", "path", description=EXPORT_HELP)
    command(delete, "remove a stored run", "name")
    for sub in list(commands.choices.values())[1:]:
        sub.add_argument("--json", action="store_true", help="print JSON, and no progress bar")
    sub = command(record, "record what is missing of the datasets")
    sub.add_argument("group", nargs="?", default="", choices=GROUPS, help="by default all")
    sub.add_argument("--seconds", type=float, default=math.inf, help="pause after so long; run again to resume")
    sub = command(pretrain, "train the shipped ranker and policies on the datasets")
    sub.add_argument("--output", type=Path, metavar="FOLDER", help="by default, into the package")
    sub = command(figures, "rebuild a checkout's figures from its datasets")
    sub.add_argument("--notebooks", action="store_true", help="run the notebooks in full, and keep their outputs")
    sub.add_argument("--afresh", type=Path, metavar="FOLDER", help="record everything again here, into this folder")
    sub.add_argument("--reduced", action="store_true", help="with --afresh: record only a sample, on short budgets")
    commands.add_parser("train", help="train the heuristic of tk.jit", add_help=False)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["run"]:  # what the program raises, Ctrl-C too, is the interpreter's to report
        return run(parser().parse_args(words), words)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):  # a narrow console must not turn a result into a traceback
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        if words[:1] == ["train"]:
            return train(words[1:])
        split = words.index("--") if "--" in words and words[0] == "tune" else len(words)
        options = parser().parse_args(words[:split])
        vars(options).get("arguments", []).extend(words[split + 1 :])
        return options.run(options) or 0
    except LooplabError as error:
        print(json.dumps({"error": str(error)}) if "--json" in words else f"looplab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def command_of(target: str, arguments: Sequence[str], options: argparse.Namespace) -> Command:
    from toolkit.scripts.runner import Command

    if options.threads is not None and options.threads < 1:
        raise LooplabError(f"--threads must be one or more, not {options.threads}.")
    if not options.is_module and not Path(target).exists():
        raise LooplabError(f"There is no script {target}. Check the path, or put -m before the name of a module.")
    return Command(target, arguments, options.is_module, options.package, options.exact, options.threads or 1)


def run(options: argparse.Namespace, words: Sequence[str]) -> int:
    from toolkit.scripts.runner import run as run_program

    count = len(options.arguments)
    count += words[-count - 1] == "--"  # argparse drops it
    try:
        command, winners = command_of(options.script, words[len(words) - count :], options), []
        if options.winners:
            from toolkit.scripts.shipping import winners_in

            winners = winners_in(options.winners, command)
    except LooplabError as error:
        print(f"looplab: {error}", file=sys.stderr)
        return 2
    run_program(command, winners)
    return 0


def tune_script(options: argparse.Namespace) -> int:
    from toolkit.scripts.tuning import tune_script

    if unfit := [name for name in ("trials", "patience", "name", "export") if getattr(options, name) is not None]:
        raise LooplabError(f"--{unfit[0]} is for a template or a function. A script's budget is --seconds.")
    command = command_of(options.kernel, options.arguments, options)
    found, code = tune_script(
        command, options.seconds, options.stop_after, options.winners, options.seed, not options.json
    )
    print(json.dumps(found.summary()) if options.json else found)
    if options.report:
        found.save(options.report)
    return code


def tune(options: argparse.Namespace) -> int:
    if options.is_module or options.kernel.endswith(".py"):
        return tune_script(options)
    if options.exact or options.package or options.stop_after or options.report:
        raise LooplabError("--exact, --package, --stop-after and --report are for a script.")
    if options.export:
        from toolkit.tuning.exports import earlier_export

        earlier_export(options.export)  # a path that is refused must not cost the search
    with contextlib.redirect_stdout(sys.stderr):  # what the user's file prints is no part of our output
        kernel, values = from_module(options) if ":" in options.kernel else from_template(options)
        task = kernel.task(*values)
    settings = {name: getattr(options, name) for name in ("trials", "seconds", "patience", "seed", "threads", "name")}
    run = tk.tune(task, getattr(tk, options.searcher.title())(), **settings, progress=not options.json)
    figures: dict[str, Any] = {}
    if getattr(kernel, "numpy", None) and run.speedup:
        from toolkit.lab.races import against_numpy

        figures["numpy_ratio"], figures["numpy"] = against_numpy(
            run.compile(), kernel.numpy, values, options.threads or 1
        )
    report(run, options, figures)
    if options.winners:
        tk.save_winners(options.winners)
    if options.export:
        run.export(options.export)
    return 130 if run.stopped == "interrupted" else 0


def from_template(options: argparse.Namespace) -> tuple[Any, Sequence[Any]]:
    templates = tk.kernels.TEMPLATES
    if options.kernel not in templates:
        raise LooplabError(
            f"Give SCRIPT.py, FILE.py:FUNCTION, MODULE:FUNCTION or one of the templates: {', '.join(templates)}."
        )
    template = templates[options.kernel]
    pairs = [word.partition("=")[::2] for word in options.arguments]
    if not all(value.isdecimal() and name not in ("dtype", "seed") for name, value in pairs):
        raise LooplabError(f"Give sizes as in: {' '.join(f'{name}={size}' for name, size in template.sizes.items())}")
    return template, template.example(dtype=options.dtype, **{name: int(value) for name, value in pairs})


def from_module(options: argparse.Namespace) -> tuple[Any, Sequence[Any]]:
    from toolkit.tuning.user_modules import imported

    where, _, name = options.kernel.rpartition(":")
    module = imported(where)
    try:
        function = operator.attrgetter(name)(module)
    except AttributeError:
        raise LooplabError(f"{where} defines no {name}.") from None
    try:
        values = module.example() if hasattr(module, "example") and not options.arguments else None
    except Exception as error:
        raise LooplabError(f"{where} raised {error!r}.") from None
    values = [argument(word, seed) for seed, word in enumerate(options.arguments)] if values is None else values
    kernel = function if hasattr(function, "task") else tk.kernel(function)
    return kernel, values if isinstance(values, tuple | list) else [values]


def argument(word: str, seed: int) -> Any:
    import numpy as np

    from toolkit.measuring.machine import worker_count

    try:
        if word.endswith(".npy"):
            return np.load(word, allow_pickle=False)
        if not word[:1].isalpha() or not word.endswith("]"):
            return ast.literal_eval(word)
        kind, _, sizes = word[:-1].partition("[")
        dtype, shape = np.dtype(kind), tuple(map(int, sizes.split(",")))
        worker_count(math.prod(shape) * dtype.itemsize)
        rng = np.random.default_rng(seed)
        values = rng.integers(2 if dtype.kind == "b" else 100, size=shape) if dtype.kind in "biu" else rng.random(shape)
        return values.astype(dtype)
    except LooplabError:
        raise
    except (OSError, EOFError, SyntaxError, TypeError, ValueError) as error:
        raise LooplabError(f"The argument {word!r} is no literal, .npy file or dtype[shape]: {error}") from None


def report(run: Run, options: argparse.Namespace, figures: dict[str, Any]) -> None:
    if options.json:
        good = any(trial.ok for trial in run.trials)
        summary = {
            "name": run.name,
            "task": run.task_name,
            "sizes": run.sizes,
            "trials": len(run.trials),
            "stopped": run.stopped,
        }
        best = {"seconds": run.best.seconds, "config": run.best.config, "schedule": run.schedule} if good else {}
        speed = {"speedup": run.speedup, "at_least": run.result.get("at_least"), "gflops": run.gflops} if good else {}
        print(json.dumps(summary | best | speed | figures))
        return
    lines = [run.source if options.source else "", repr(run)]
    lines += [f"{figures['numpy_ratio']:.2f}× the speed of {figures['numpy']}"] if figures else []
    print("\n".join([*filter(None, lines), f"Stored as {run.name}"]))


def check(options: argparse.Namespace) -> int:
    from toolkit.tuning.shipping import findings

    with contextlib.redirect_stdout(sys.stderr):
        found = findings(options.file, options.modules)
    counts = {state: sum(finding.state == state for finding in found) for state in ("fits", "fails", "unchecked")}
    if options.json:
        print(json.dumps([vars(finding) for finding in found]))
    else:
        lines = [f"{f.place}: {f.kernel}: {f.reason}" for f in found if f.reason]
        unchecked = f", and {counts['unchecked']} could not be checked" if counts["unchecked"] else ""
        advice = " Tune the others again, and call tk.save_winners." if counts["fails"] else ""
        print(*lines, f"{counts['fits']} of {len(found)} winners fit their functions{unchecked}.{advice}", sep="\n")
    return int(bool(counts["fails"]))


def runs(options: argparse.Namespace) -> None:
    frame = tk.list_runs()
    plain = frame.to_string(index=False) if len(frame) else "No runs are stored yet."
    print(frame.to_json(orient="records", double_precision=15) if options.json else plain)


def show(options: argparse.Namespace) -> None:
    report(tk.load_run(options.name), options, {})


def export(options: argparse.Namespace) -> None:
    if options.name.endswith(".json") and Path(options.name).is_file():
        from toolkit.tuning.exports import export_file

        with contextlib.redirect_stdout(sys.stderr):
            path = export_file(options.name, options.path)
    else:
        path = tk.load_run(options.name).export(options.path)
    print(json.dumps({"path": str(path)}) if options.json else f"Wrote {path}")


def delete(options: argparse.Namespace) -> None:
    tk.delete_run(options.name)
    print(json.dumps({"deleted": options.name}) if options.json else f"Deleted {options.name}")


def record(options: argparse.Namespace) -> None:
    from toolkit.lab.recordings import record_all

    print("Complete." if record_all(options.group, options.seconds) else "Paused. The same command resumes.")


def pretrain(options: argparse.Namespace) -> None:
    from toolkit.lab import recordings

    recordings.pretrain(options.output)


def figures(options: argparse.Namespace) -> None:
    from toolkit.course.notebooks import rebuild_figures

    if not Path("notebooks").is_dir():
        raise LooplabError("Run this in a checkout of Looplab, beside its folder `notebooks`.")
    if options.reduced and not options.afresh:
        raise LooplabError("--reduced shortens a new recording, so it needs --afresh FOLDER.")
    home = options.afresh or Path()
    if options.afresh:
        from toolkit.lab.recordings import record_all, start_afresh

        start_afresh(home, options.reduced)
        record_all("", math.inf)
    outputs = home / "notebooks" if options.afresh or options.notebooks else None
    rebuild_figures(Path("notebooks"), home / "figures", outputs)


def train(words: Sequence[str]) -> int:
    from toolkit.lab.heuristic import command

    own = argparse.ArgumentParser(prog="looplab train", description="Train the heuristic of tk.jit.")
    command.add_arguments(own)
    return command.main(own.parse_args(words))
