"""The one search: which scorers a model has, with what settings and weights, chosen on held-out rows."""
