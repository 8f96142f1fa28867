"""What can an eavesdropper learn? Side-channel evaluation of devices, and audits of learned ciphers."""

import lazy_loader

from evelab.core import environment as _environment

__version__ = "0.3.0"

# Before anything imports numba, as the module of a user's target may.
_environment.drop_unusable_thread_limit()

# Importing numba and scipy takes most of a second.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
