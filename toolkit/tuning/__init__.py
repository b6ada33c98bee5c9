"""What users hold: kernels, `tune` and runs. The one place that picks defaults and wires the parts together."""
