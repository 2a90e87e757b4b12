"""The back ends that evaluate closed forms, and the choice between them.

Nothing here is needed to use the library: each call takes the fastest back end that can serve it.
"""

from .backends import available_backends, use_backend

__all__ = ["available_backends", "use_backend"]
