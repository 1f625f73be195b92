"""A whole study from a result folder: `gpuface.load`, epochs, exports, and a lab's coding."""
