"""What every command shares: ``results.json``, ``report.html`` and the console."""
