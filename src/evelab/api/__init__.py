"""The jobs as users call them, with results that can save and show themselves. Each is imported on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
