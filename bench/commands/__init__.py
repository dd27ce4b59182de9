"""The commands other than `run`, `report` and `compare`."""
