"""The types that plugins use, and the simulation and scoring of measurements."""
