"""The total variation baselines: `tval3d` and `gap-tv`."""
