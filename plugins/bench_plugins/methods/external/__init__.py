"""The method `external`, which runs a program in any language."""
