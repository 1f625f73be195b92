"""The small networks that gpuface adds to Stage 2. They refine the fit and read the eyes and the mouth."""
