"""Finding plugins, validating their parameters and hashing their source."""
