from gpuface.video.picture import View

__all__ = ["View"]
