"""Tensor operations that the stages share: crops, layers, batches, 8-bit arithmetic and compiled twins."""
