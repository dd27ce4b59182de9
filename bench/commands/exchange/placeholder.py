"""The method of an imported cell. It has its own module, because a method's identity hashes its imports."""


class Imported:
    """Estimates that were computed outside bench, and imported from files."""

    reconstruct = None
