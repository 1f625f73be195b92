"""A lab's own coding: reading it, scoring gpuface against it, and learning from it."""
