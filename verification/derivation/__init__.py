"""What SymPy derives from a family's densities alone, for the checks to compare with."""
