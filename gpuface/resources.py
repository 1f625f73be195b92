"""Files that ship inside the package."""

from pathlib import Path

CONFIGS = Path(__file__).with_name("configs")
ASSETS = Path(__file__).with_name("assets")
MODEL = ASSETS / "model.safetensors"
DEMO_CLIP = ASSETS / "demo.mp4"
