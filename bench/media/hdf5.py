"""The groups and datasets of HDF5 files. Nothing outside the file itself is read."""

from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np


class Node(NamedTuple):
    """A group or a dataset."""

    name: str
    """The path in the file, such as `group/dataset`."""
    shape: tuple[int, ...] | None
    """None for a group, and for a dataset that is empty or stored in other files."""
    attributes: dict[str, str]
    """The attributes whose names start with `MATLAB_`, as text."""
    has_references: bool
    """Whether the values refer to other nodes, as in a MATLAB cell array or struct array."""


def list_nodes(path: Path) -> list[Node]:
    """Returns every node of the file, each group before its members, without reading any dataset."""
    nodes = []

    def add_node(name: str, node: Any) -> None:
        is_local = isinstance(node, h5py.Dataset) and not (node.external or node.is_virtual)
        attributes = {key: _decode_text(node.attrs[key]) for key in node.attrs if key.startswith("MATLAB_")}
        has_references = is_local and h5py.check_ref_dtype(node.dtype) is not None
        nodes.append(Node(name, node.shape if is_local else None, attributes, has_references))

    with h5py.File(path) as file:
        file.visititems(add_node)  # follows only hard links; the other kinds can open other files
    return nodes


def load_dataset(path: Path, name: str) -> np.ndarray:
    """Returns the dataset `name`, in its stored axis order."""
    with h5py.File(path) as file:
        return np.asarray(file[name][()])


def _decode_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
