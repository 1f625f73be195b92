"""Speed and accuracy figures for the docs."""
