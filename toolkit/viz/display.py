"""Figures as HTML, for a run's display in a notebook."""

from __future__ import annotations

import base64
import html
import io
from typing import Any

from toolkit.viz.listing import loops
from toolkit.viz.plots import convergence


def png(figure: Any) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110, metadata={"Software": None})
    return stream.getvalue()


def winner_loops(run: Any) -> str:
    """A run's winning schedule as indented loops, if it has one."""
    if not run.space.summaries or run.result.get("kept") or not any(trial.ok for trial in run.trials):
        return ""
    return f"<pre>{html.escape(loops(run, run.best.config))}</pre>"


def convergence_image(run: Any) -> str:
    if not any(trial.ok for trial in run.trials):
        return ""
    encoded = base64.b64encode(png(convergence(run).figure)).decode()
    return f'<img alt="The best time after each trial" src="data:image/png;base64,{encoded}">'
