"""The HTML report. Its template, style sheet and script are in `assets`."""
