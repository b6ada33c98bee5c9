"""Everything that `make test` checks: style, types, import layers, then the tests."""

import subprocess
import sys

STEPS = [
    ["-m", "ruff", "check", "."],
    ["-m", "ruff", "format", "--check", "--quiet", "."],
    ["-m", "mypy"],
    ["-c", "import sys, importlinter.cli as c; sys.exit(c.lint_imports(no_logo=True))"],
    ["-m", "pytest", "--numprocesses=2", "--dist=worksteal", *sys.argv[1:]],
]

if __name__ == "__main__":
    sys.exit(max(subprocess.run([sys.executable, *step], check=False).returncode != 0 for step in STEPS))
