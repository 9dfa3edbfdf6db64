"""Noise in the model, and ways to average it out: dropout and its kin, ensembles, weight averages, penalties."""
