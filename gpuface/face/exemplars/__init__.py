"""Stage 2 of Smith et al.: landmarks, pose and gaps by a consensus of stored exemplars."""
