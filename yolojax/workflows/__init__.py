"""The jobs, one function each, which the command line and Python both call."""
