"""What can an eavesdropper learn? Side-channel evaluation of devices, and audits of learned ciphers."""

import lazy_loader

__version__ = "0.3.0"

# Importing numba and scipy takes most of a second.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
