"""Is evidential uncertainty faithful on your table? The function behind ``evidential audit``."""

from .reading import TableError, read_table
from .remedy import Remedy
from .run import Audit, audit

__all__ = ["Audit", "Remedy", "TableError", "audit", "read_table"]
