"""The deep decoder baselines: `deep-decoder-up` and `deep-decoder-op`."""
