"""The one search: which parts a model has, with what settings and weights, chosen on held-out rows."""
