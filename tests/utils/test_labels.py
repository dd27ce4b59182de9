"""The label forms that users can type."""

import pytest

from bench import UsageError
from bench.planning.selection import parse_requested_label


@pytest.mark.parametrize(
    ("label", "name", "settings"),
    [
        ("bunny[]", "bunny", {}),
        ("run #1", "run #1", {}),
        ("a[ early-stop=true, widths=[8,4],]", "a", {"early-stop": "true", "widths": "[8,4]"}),
        ("a[x=1][y=b,c]", "a", {"x": "1", "y": "b,c"}),
    ],
)
def test_valid_label_is_parsed(label, name, settings):
    assert parse_requested_label(label) == (name, settings)


@pytest.mark.parametrize("label", ["a[x]", "a[x=1", "a[x=1] #2"])
def test_malformed_label_is_rejected(label):
    with pytest.raises(UsageError, match="Expected a label"):
        parse_requested_label(label)
