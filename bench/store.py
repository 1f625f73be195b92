"""CPU seconds and peak memory of commands in result folders of growing size: python -m bench.store [CLIPS...]

The folders are made by linking one short trip's files under many names, each with a video identity of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuface.core.release import DEMO_CLIP

CLIPS_A_FOLDER = 100
GPUFACE = ("-m", "gpuface")


def name_of(number: int) -> str:
    return f"P{number // CLIPS_A_FOLDER}/trip{number}.mp4"


def fill(folder: Path, original: Path, clips: int, videos: Path | None = None) -> None:
    """`original` is what the paths of one clip's files begin with. With `videos`, all are copies of its video there."""
    status = json.loads(Path(f"{original}.status.json").read_text())
    for number in range(clips):
        base = folder / name_of(number)
        base.parent.mkdir(parents=True, exist_ok=True)
        for suffix in status["outputs"]:
            Path(f"{base}{suffix}").hardlink_to(f"{original}{suffix}")
        size, modified_ns, _, *rest = status["stamp"]
        own = {
            "source": f"/archive/{name_of(number)}",
            "stamp": [size, modified_ns, number, *rest],
            "content_id": f"{size:x}-{number:08x}-{number:016x}",
        }
        if videos:
            (video := videos / name_of(number)).parent.mkdir(parents=True, exist_ok=True)
            video.symlink_to(DEMO_CLIP)
            own = {"source": str(video)}
        Path(f"{base}.status.json").write_text(json.dumps(status | own))


def measure(*arguments: object) -> str:
    """The time is that of all the command's processes, and the memory that of its largest."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, arguments
    return f"{usage.ru_utime + usage.ru_stime:6.1f} s {usage.ru_maxrss / 1024:5.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=int, default=[300, 3000, 30000])
    parser.add_argument(
        "--whole-up-to", type=int, default=3000, help="the largest folder for the whole-folder commands"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        measure(*GPUFACE, "run", DEMO_CLIP, "-o", scratch / "one", "--workers", 1)
        (corrections := scratch / "c.csv").write_text("clip,action,kind,start_s,end_s\ntrip7,add,yawn,1,2\n")
        (epochs := scratch / "e.csv").write_text("clip,start_s,end_s\ntrip7,1,7\n")
        for clips in arguments.clips:
            out = scratch / str(clips)
            fill(out, scratch / "one" / DEMO_CLIP.name, clips)
            commands = {
                "first correction, which reads all clips": (*GPUFACE, "events", out, "--corrections", corrections),
                "one correction": (*GPUFACE, "events", out, "--corrections", corrections),
                "one epoch": (*GPUFACE, "epochs", out, epochs, "-o", scratch / "measured.csv"),
                "load one clip": ("-c", f"import gpuface; gpuface.load({str(out)!r}).clip('trip7').events"),
            }
            if clips <= arguments.whole_up_to:
                commands["events of all clips"] = (*GPUFACE, "events", out)
                copies, videos = scratch / f"copies{clips}", scratch / f"videos{clips}"
                fill(copies, scratch / "one" / DEMO_CLIP.name, clips, videos)
                commands["rerun over identical videos"] = (*GPUFACE, "run", videos, "-o", copies)
            for label, command in commands.items():
                print(f"{clips:7,} clips  {label:40}{measure(*command)}", flush=True)


if __name__ == "__main__":
    main()
