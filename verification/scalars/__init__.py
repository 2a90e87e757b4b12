"""The oracle and the error bounds for cdfs, quantiles and censored losses."""
