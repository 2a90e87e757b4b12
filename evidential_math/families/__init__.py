"""The second-order families. Import them from `evidential_math` itself."""

from .._moved import forward

forward(__name__)
