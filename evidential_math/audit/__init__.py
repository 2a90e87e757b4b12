"""What users run on their own work: `loss` audits a loss function, and `table` a data set."""
