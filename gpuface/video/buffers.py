from gpuface.video.windowing import DeviceBuffer, HostBuffer

__all__ = ["DeviceBuffer", "HostBuffer"]
