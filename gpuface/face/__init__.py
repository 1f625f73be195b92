"""Stage 2: landmarks, pose and gaps of a batch of faces."""
