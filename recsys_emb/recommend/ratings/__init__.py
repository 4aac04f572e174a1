"""Predicting stars, by Bayesian matrix factorisation."""
