"""Plots on matplotlib's axes. It is imported only once something is drawn, since it is an extra."""
