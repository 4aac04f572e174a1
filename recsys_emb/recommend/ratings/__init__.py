"""Predicting stars, by Bayesian factorisation."""
