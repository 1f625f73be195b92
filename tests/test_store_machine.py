"""Runs, edits, moves and failures in any order lose nothing."""

import os
import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import tomli_w
from batch_support import Killed, LightAnalyzer, contents, killed_after, make_clip, run_inline, summary
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from stored_trips import all_results, gpuface

from gpuface import Config
from gpuface.store.folder import ResultFolder
from gpuface.store.layout import Extra

PATHS = st.sampled_from(["a/x.mp4", "a/y.mp4", "b/x.mp4", "x.mp4"])
VIDEOS = st.integers(20, 23)  # a video is known by its number of frames
PICKS = st.integers(0, 5)


@cache
def video(frames):
    """Those of even length are padded alike, and so have the same size and samples."""
    with tempfile.TemporaryDirectory() as folder:
        data = make_clip(Path(folder, "clip.mp4"), frames).read_bytes()
    padding = 8000 - len(data)
    return data if frames % 2 else data + (padding.to_bytes(4) + b"free").ljust(padding, b"\0")


def chosen_for(clip):
    return {name: value for name, value in clip.choices().given.items() if name != "away_s"}


class Study(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.archive, self.out = self.root / "archive", self.root / "out"
        (self.root / "wrong.toml").write_text("[view]\nregion = [0, 0, 999, 999]\n")
        self.analysed = set()
        self.corrected = defaultdict(set)
        self.chosen = defaultdict(dict)
        self.notes = []
        self.names = {}  # by path and video, after the last run of everything
        self.for_folder = Config().events.away_s
        self.inner = None  # the files of a result folder inside the first
        self.patches = pytest.MonkeyPatch()
        self.patches.setattr("gpuface.core.identity.SAMPLE_BYTES", 4)

    def teardown(self):
        self.patches.undo()
        shutil.rmtree(self.root)

    def clips(self):
        return [clip for clip in all_results(self.out) if not clip.files.is_set_aside]

    def videos(self):
        lengths = {video(frames): frames for frames in range(20, 24)}
        return {path: lengths.get(path.read_bytes()) for path in sorted(self.archive.rglob("*.mp4"))}

    def pick(self, items, number):
        return list(items)[number % len(items)]

    def give(self, settings, *options):
        (path := self.root / "given.toml").write_text(tomli_w.dumps({"events": settings}))
        gpuface("events", self.out, "--config", path, *options)

    @initialize(folder=st.sampled_from(["", "a"]), indexed=st.booleans(), locks=st.booleans())
    def begin(self, folder, indexed, locks):
        if indexed:  # as a large folder is
            self.patches.setattr("gpuface.store.summary.MIN_INDEXED_CLIPS", 0)
            self.patches.setattr("gpuface.store.summary.MAX_UPDATED_SHARE", 9)
        if not locks:
            self.patches.setattr("fcntl.flock", mock.Mock(side_effect=OSError(524, "Unknown error")))
        self.record("a/x.mp4", 20)
        self.record("a/y.mp4", 21)
        run_inline(self.archive / folder, self.out)
        self.correct(0, 0)
        self.choose(0, "forward", 1)

    @rule(path=PATHS, frames=VIDEOS)
    def record(self, path, frames):
        (self.archive / path).parent.mkdir(parents=True, exist_ok=True)
        (self.archive / path).write_bytes(video(frames))
        os.utime(self.archive / path, (1e9, 1e9))

    @rule(number=PICKS, path=PATHS, swap=st.booleans())
    def move(self, number, path, swap):
        old, new = self.pick(self.videos(), number), self.archive / path
        new.parent.mkdir(exist_ok=True)
        old.rename(self.root / "in-transit")
        if swap and new.exists():
            new.rename(old)
        (self.root / "in-transit").replace(new)

    @rule(name=st.sampled_from("abc"), new_name=st.sampled_from("abc"))
    def rename_folder(self, name, new_name):
        with suppress(OSError):
            (self.archive / name).rename(self.archive / new_name)

    @rule(number=PICKS, harm=st.sampled_from([Path.touch, lambda path: os.truncate(path, 0)]))
    def touch_or_empty(self, number, harm):
        harm(self.pick(self.videos(), number))

    @rule(number=PICKS, config=st.sampled_from(["default", "fast", "wrong.toml"]), as_csv=st.booleans())
    def run_a_folder(self, number, config, as_csv):
        config = self.root / config if "." in config else config
        folder = self.pick(self.videos(), number).parent
        run_inline(folder, self.out, config, table_format="csv" if as_csv else "parquet")
        self.names = {}

    @rule(steps=st.integers(0, 25))
    def run_and_get_killed(self, steps):
        with suppress(Killed), killed_after(steps):
            run_inline(self.archive, self.out, "fast")
        self.names = {}

    @rule(number=PICKS, path=PATHS)
    def swap_during_a_run(self, number, path):
        survey, swaps = LightAnalyzer.survey, [lambda: self.move(number, path, swap=True)]
        with mock.patch.object(LightAnalyzer, "survey", lambda *both: (swaps and swaps.pop()()) or survey(*both)):
            run_inline(self.archive, self.out, "fast")
        self.names = {}

    @rule()
    def run_into_an_inner_folder(self):
        run_inline(self.archive, self.out / "inner", "fast")
        self.inner = contents(self.out / "inner")

    @rule()
    def run_everything(self):
        known = set(self.analysed)
        run_inline(self.archive, self.out)
        rows = summary(self.out, "source", "status", "frames", "copy_of")
        names = {}
        for path, frames in self.videos().items():
            own = [name for name, (source, *_) in rows.items() if source == str(path)]
            assert len(own) == 1
            _, status, stored_frames, _ = rows[own[0]]
            assert (status, int(stored_frames)) == ("done", frames) if frames else status == "failed"
            names[path, frames] = own[0]
            assert own[0] == self.names.get((path, frames), own[0])
        originals = [frames for _, _, frames, copy_of in rows.values() if frames != "0" and not copy_of]
        assert len(originals) == len(set(originals))
        assert all(clip.settings().away_s == self.for_folder for clip in self.clips() if clip.content_id not in known)
        assert not run_inline(self.archive, self.out).frames
        self.names = names

    @precondition(clips)
    @rule(number=PICKS, second=st.integers(0, 1))
    def correct(self, number, second):
        clip = self.pick(self.clips(), number)
        (path := self.root / "corrections.csv").write_text(
            f"clip,action,kind,start_s,end_s\n{clip.name},add,head_off_road,{second},{second + 0.5}\n"
        )
        gpuface("events", self.out, "--corrections", path, "--clip", clip.name)
        self.corrected[clip.frame_count].add(second)

    @precondition(clips)
    @rule(number=PICKS, name=st.sampled_from(["forward", "yawn_s"]), value=st.integers(2, 4))
    def choose(self, number, name, value):
        frames = self.pick(self.clips(), number).frame_count
        given = {name: [value, 0] if name == "forward" else value}
        names = [clip.name for clip in self.clips() if clip.frame_count == frames]
        self.give(given, *(f"--clip={name}" for name in names))
        self.chosen[frames] |= given

    @precondition(clips)
    @rule(value=st.integers(1, 2))
    def choose_for_the_folder(self, value):
        self.give({"away_s": value})
        self.for_folder = value

    @precondition(clips)
    @rule(number=PICKS)
    def take_back(self, number):
        clip = self.pick(self.clips(), number)
        if clip.predecessors() and [one.frame_count for one in self.clips()].count(clip.frame_count) == 1:
            for earlier in reversed(clip.predecessors()):
                self.corrected[clip.frame_count] |= {row.start_s for row in earlier.corrections()}
                self.chosen[clip.frame_count] = chosen_for(earlier) | self.chosen[clip.frame_count]
            gpuface("events", self.out, "--take-back", "--clip", clip.name)

    @precondition(clips)
    @rule(number=PICKS)
    def export(self, number):
        clip = self.pick(self.clips(), number)
        with clip.writing(Extra.ELAN) as path:
            path.write_bytes(clip.path(".events.csv").read_bytes())

    @precondition(clips)
    @rule()
    def measure_epochs_and_add_a_column(self):
        rows = "".join(f"{clip.name},0,1\n" for clip in self.clips())
        (self.root / "epochs.csv").write_text(f"clip,start_s,end_s\n{rows}")
        gpuface("epochs", self.out, self.root / "epochs.csv", "-o", table := self.out / "measured.csv")
        originals = ["copy" not in flags.split("; ") for flags in pd.read_csv(table, na_filter=False)["flags"]]
        assert sum(originals) == len({clip.frame_count for clip in self.clips()})
        self.notes.append(f"note {len(self.notes)}.")
        table.write_text(table.read_text().replace("\n", f",{self.notes[-1]}\n"))

    @precondition(clips)
    @rule(number=PICKS, suffix=st.sampled_from([".minutes.csv", "summary.csv"]))
    def edit_by_hand(self, number, suffix):
        path = self.out / suffix if suffix == "summary.csv" else self.pick(self.clips(), number).path(suffix)
        if path.exists():
            self.notes.append(f"note {len(self.notes)}.")
            with path.open("a") as file:
                file.write(f"{self.notes[-1]}\n")

    @invariant()
    def results_are_whole_and_their_videos_own(self):
        for clip in self.clips():
            frames = clip.frame_count
            assert len(clip.frames(["time_s"])["time_s"]) == len(clip.stored_states()) == frames
            assert {event.start_s for event in clip.events() if event.corrected} == self.corrected[frames]
            assert chosen_for(clip) == self.chosen[frames]
            if clip.settings().away_s != self.for_folder:
                assert "own_settings" in ResultFolder(self.out).flags(clip)
            if clip.path(Extra.ELAN).exists():
                assert clip.path(Extra.ELAN).read_bytes() == clip.path(".events.csv").read_bytes()
            assert clip.measures()["forward_yaw"] == self.chosen[frames].get("forward", [None])[0]

    @invariant()
    def nothing_is_lost(self):
        present = {clip.content_id for clip in all_results(self.out) if clip.is_intact(clip.record.table)}
        self.analysed |= present
        assert self.analysed <= present
        assert self.inner is None or contents(self.out / "inner") == self.inner
        if self.notes:
            text = "".join(path.read_text() for path in self.out.rglob("*.csv"))
            assert all(note in text for note in self.notes)


TestStudy = Study.TestCase
TestStudy.settings = settings(
    max_examples=int(os.environ.get("STUDIES", 12)), stateful_step_count=20, phases=[Phase.generate]
)
