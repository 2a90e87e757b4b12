"""What to deploy on your table, and whether evidential uncertainty is faithful on it."""

from .errors import TableError
from .reading import read_table
from .remedy import Remedy
from .run import Audit, audit

__all__ = ["Audit", "Remedy", "TableError", "audit", "read_table"]
