"""Sanitizing untrusted text for terminals and documents."""

import re


def strip_control_characters(text: str) -> str:
    """Replaces each run of control characters (including newlines) or invalid code points by a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]+", " ", text)
