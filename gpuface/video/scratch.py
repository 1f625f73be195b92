from gpuface.video.windowing import Scratch

__all__ = ["Scratch"]
