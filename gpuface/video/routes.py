"""Which decoder reads a clip."""

DECODERS = ("auto", "pyav", "decord", "nvdec")


def available_decoders(device: str = "cpu") -> dict[str, str | None]:
    return {"pyav": None}
