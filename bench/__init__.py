"""A benchmark harness for video reconstruction from compressive measurements.

`__init__.pyi` lists the public names. Each is imported on first use, so reading results never imports torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
