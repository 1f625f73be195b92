"""Builds the model from labelled faces."""
