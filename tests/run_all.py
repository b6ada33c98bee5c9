"""Everything that `make test` checks: style, types, import layers, then the tests. `--quick` runs a sample."""

import subprocess
import sys

SAMPLE = """
    core models search store test_released.py scripts/test_magics.py
    compiler/test_hosting.py compiler/test_numbas_rules.py compiler/test_compiler_edges.py
    measuring/test_measuring.py measuring/test_workers.py tuning/test_tuning.py tuning/test_endings.py
    lab/test_compare.py lab/test_statistics.py lab/test_studies.py course/test_checking.py course/test_course.py
"""
ARGUMENTS = [f"tests/{path}" for path in SAMPLE.split()] if sys.argv[1:] == ["--quick"] else sys.argv[1:]
STEPS = [
    ["-m", "ruff", "check", "."],
    ["-m", "ruff", "format", "--check", "--quiet", "."],
    ["-m", "mypy"],
    ["-c", "import sys, importlinter.cli as c; sys.exit(c.lint_imports(no_logo=True))"],
    ["-m", "compileall", "-q", "toolkit"],  # or, under PYTHONDONTWRITEBYTECODE, each worker would compile it all again
    ["-m", "pytest", "--numprocesses=2", "--dist=worksteal", *ARGUMENTS],
]

if __name__ == "__main__":
    sys.exit(max(subprocess.run([sys.executable, *step], check=False).returncode != 0 for step in STEPS))
