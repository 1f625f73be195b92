"""Scoring results against a user's own labels."""
