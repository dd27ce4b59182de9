"""Components that several method families share."""
