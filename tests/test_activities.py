"""Activities: the plumbing with a tiny random model, the rules on made-up scores, and then the real model."""

import shutil
import string
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
from hypothesis import given
from hypothesis import strategies as st
from pretend_gpu import GPU, PretendGpu
from stored_trips import gpuface, store
from trips import Trip, near
from videos import write

from gpuface import Analyzer, Config, GpufaceError, load
from gpuface.activity import model
from gpuface.activity.looking import choose_looks, picture_records, upper_body
from gpuface.activity.pictures import PictureEmbedder
from gpuface.activity.wordings import fit_activity, log_odds, unit_length
from gpuface.core.types import Heads
from gpuface.engine.parts import Part
from gpuface.engine.pipeline import Engine
from gpuface.engine.selfcheck import checked_embedder

transformers = pytest.importorskip("transformers", reason="needs gpuface[activities]")
hub = pytest.importorskip("huggingface_hub")
pytest.importorskip("huggingface_hub.constants")  # which finds the real cache before `study` moves it

WIDTH = 64
SHIPPED_MODEL = "1d59cdd6bf539c4a"  # the vectors of its wordings ship with gpuface, so it need not be here
SHIPPED_ACTIVITIES = ("phone_call", "phone_in_hand", "smoking", "drinking", "eating")


@pytest.fixture(scope="module")
def study(tmp_path_factory, demo_frames):
    """A folder with a tiny model, a config that names it, and a clip of 4 s."""
    from tokenizers import Tokenizer, models

    folder = tmp_path_factory.mktemp("activities")
    torch.manual_seed(0)
    size = {"hidden_size": WIDTH, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    letters = {letter: number for number, letter in enumerate("_" + string.ascii_lowercase)}
    text = size | {"vocab_size": len(letters), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    tiny = transformers.SiglipModel(
        transformers.SiglipConfig(text_config=text, vision_config=size | {"patch_size": 56})
    )
    tiny.logit_scale.data.fill_(3)
    tiny.save_pretrained(folder / "Tiny Model")
    tokenizer = Tokenizer(models.BPE(letters, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="_").save_pretrained(
        folder / "Tiny Model"
    )
    (folder / "tiny.toml").write_text('activity_model = "Tiny Model"\neight_bit = false\n')
    write(folder / "trip.mp4", demo_frames[:60].numpy(), fps=15)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="module")
def results(study):
    """Made through a server, as on a GPU."""
    options = "--config", study / "tiny.toml", "--device", "cpu-server", "--workers", 1
    gpuface("run", study / "trip.mp4", "-o", study / "out", "--activities", *options)
    return study / "out"


def config_with(study, text):
    (study / "own.toml").write_text((study / "tiny.toml").read_text() + text)
    return study / "own.toml"


def test_a_run_stores_the_embeddings_that_this_process_gives(study, results):
    stored = pd.read_parquet(results / "trip.mp4.embeddings.parquet")
    columns = Engine(study / "tiny.toml", "cpu", activities=True).clip_columns(study / "trip.mp4")
    looked = columns["embedding"].any(1)
    assert 2 <= len(stored) <= 5 and stored.time_s.tolist() == pytest.approx(columns["time_s"][looked], abs=1e-3)
    np.testing.assert_allclose(np.stack(stored.embedding), columns["embedding"][looked], atol=2)
    assert "embedding" not in pd.read_parquet(results / "trip.mp4.frames.parquet")
    summary = pd.read_csv(results / "summary.csv").iloc[0]
    assert [summary[f"{name}_seen_s"] for name in SHIPPED_ACTIVITIES] == pytest.approx([4] * 5)


def test_a_new_activity_is_found_with_no_video_and_then_with_no_torch(study, results, tmp_path):
    copy = shutil.copytree(results, tmp_path / "out")
    config = config_with(
        study, '[activities]\neating = []\nsmoking.bias = 99\nReaching = { wordings = ["Reaching back"], bias = 99 }\n'
    )
    gpuface("events", copy, "--config", config)
    summary = pd.read_csv(copy / "summary.csv").iloc[0]
    assert (summary.reaching_s, summary.reaching_share, summary.smoking_s) == (4, 1, 4) and pd.isna(
        summary.get("eating_s")
    )
    assert "reaching" in set(load(copy)["trip.mp4"].events.kind)

    config = config_with(study, '[activities]\nreaching = { wordings = ["reaching back"], bias = -99 }\n')
    program = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None; from gpuface.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", program, "events", copy, "--config", config], check=True)
    assert pd.read_csv(copy / "summary.csv").reaching_s.tolist() == [0]


@pytest.mark.parametrize(
    ("line", "cause"), [("smoking = false", "list of wordings"), ("blink = ['x']", "blink"), ("x.bias = 1", "wordings")]
)
def test_a_mistaken_activity_is_named(study, line, cause):
    with pytest.raises(GpufaceError, match=cause):
        Analyzer(config_with(study, f"[activities]\n{line}"))


def test_embeddings_do_not_depend_on_where_parts_begin(study, demo_frames, monkeypatch):
    monkeypatch.setattr("gpuface.video.windowing.window_seconds", lambda info: 2.0)
    engine = Engine(Config(study / "tiny.toml").model_copy(update={"eight_bit": True}), "cpu", activities=True)
    with engine.open(study / "trip.mp4") as video:
        survey = engine.survey(video)
        whole, cut = (
            [rows["embedding"] for part in parts for rows in engine.rows(video, survey, part)]
            for parts in ([Part()], [Part(0, 2), Part(2)])
        )
    assert len(whole) == 2 and all(embeddings.any() for embeddings in whole)
    np.testing.assert_array_equal(whole, cut)


def test_the_seat_is_looked_at_while_the_face_is_hidden(study, demo_frames):
    frames = demo_frames[:150].clone()
    frames[20:, 60:280, 140:360] = 40
    clip = Analyzer(config_with(study, "[activities]\nhiding = { wordings = ['x'], bias = 99 }"), "cpu", True).clip(
        frames, fps=15
    )
    assert clip.frames.head_x[-30:].isna().all() and clip.summary["hiding_s"] == pytest.approx(10)


def test_stills_get_a_probability_for_each_activity(study, demo_frames, tmp_path):
    cv2.imwrite(str(tmp_path / "driver.png"), demo_frames[0].numpy())
    cv2.imwrite(str(tmp_path / "wall.png"), np.full((100, 100), 90, np.uint8))
    gpuface("faces", tmp_path, "-o", tmp_path / "out.csv", "--activities", "--config", study / "tiny.toml")
    driver, wall = pd.read_csv(tmp_path / "out.csv")[list(SHIPPED_ACTIVITIES)].to_numpy()
    assert (driver >= 0).all() and 0 < driver.sum() <= 1.01 and np.isnan(wall).all()


def test_a_gpu_is_checked_in_half_precision(study, monkeypatch):
    config, embed = Config(study / "tiny.toml"), PictureEmbedder._embed
    with PretendGpu().install(monkeypatch):
        assert checked_embedder(config, GPU)._network.dtype == torch.float16
        monkeypatch.setattr(PictureEmbedder, "_embed", lambda own, x: embed(own, x // 2 if x.is_cuda else x))
        with pytest.raises(GpufaceError, match="DIFFERS from the CPU"):
            checked_embedder(config, GPU)


def test_a_model_that_cannot_be_had_is_one_line_that_says_how(study, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route\nand much advice")

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(hub, "snapshot_download", offline)
    (tmp_path / "lost.toml").write_text('activity_model = "lost"')
    for config in ("default", tmp_path / "lost.toml"):
        with pytest.raises(GpufaceError, match=r"\A[^\n]*hf download[^\n]*activity_model[^\n]*\Z"):
            gpuface("run", study / "trip.mp4", "-o", tmp_path / "out", "--activities", "--config", config)


def test_a_kind_without_wordings_is_learned_and_tied_to_its_model(study):
    settings = Config(study / "tiny.toml").events
    identity = model.prepare(settings)
    random = np.random.default_rng(0)
    labels = random.random(400) < 0.3
    embeddings = (random.normal(0, 10, (400, WIDTH)) + 20 + labels[:, None] * random.normal(0, 8, WIDTH)).astype(
        np.int8
    )
    fitted = fit_activity("waving", embeddings[:300], labels[:300], settings, identity)
    settings = settings.model_copy(update={"activities": {"waving": type(fitted)(**fitted.model_dump())}})
    assert np.mean((log_odds(embeddings[300:], settings, identity)["waving"] > 0) == labels[300:]) > 0.95
    settings.activities["waving"] = fitted.model_copy(update={"model_hash": "another"})
    with pytest.raises(GpufaceError, match="another image-text model"):
        log_odds(embeddings, settings, identity)


@given(st.integers(0, 99), st.sampled_from([1, 10, 15, 30]), st.integers(1, 40), st.floats(0, 1))
def test_looks_are_never_far_apart_nor_too_many(seed, fps, seconds, moving):
    random, times = np.random.default_rng(seed), np.arange(seconds * fps) / fps
    frames = random.integers(0, 255, (len(times), 4, 4), np.uint8)
    frames[times >= moving * seconds] = frames[-1]
    heads = Heads(np.full((len(times), 2), 2.0), np.full(len(times), 2.0))
    looks = times[choose_looks(frames, times, heads)]
    assert np.diff([0, *looks, times[-1]]).max() <= 2 + 1 / fps + 1e-9
    assert len(looks) <= (0.75 * seconds + 3 if moving else seconds / 2 + 1)


def found_in(folder, trip, spans, every=15, **levels):
    """Looks at one in `every` frames. Each activity has its level of log odds in the `spans`, and -8 elsewhere."""
    columns = trip.columns()
    times = columns["time_s"]
    inside = np.any([(times >= start) & (times < end) for start, end in [(0, 0), *spans]], 0)
    looked = np.arange(len(times)) % every == every // 2
    columns["embedding"] = np.eye(2, 768, dtype=np.int8)[inside.astype(int)] * looked[:, None]
    store(folder / "out", "trip.mp4", columns, info={"activity_model_hash": SHIPPED_MODEL})
    fitted = {
        name: {"wordings": [], "weights": [-8, level] + [0] * 766, "model_hash": SHIPPED_MODEL}
        for name, level in levels.items()
    }
    (folder / "lab.toml").write_text(tomli_w.dumps({"activities": dict.fromkeys(SHIPPED_ACTIVITIES, ()) | fitted}))
    gpuface("events", folder / "out", "--config", folder / "lab.toml")
    return load(folder / "out")["trip.mp4"]


def spans_of(clip, kind):
    return list(clip.events.query("kind == @kind")[["start_s", "end_s"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("every", [15, 30])
def test_a_wild_picture_neither_makes_an_event_nor_breaks_one(tmp_path, every):
    second = every / 15
    clip = found_in(tmp_path, Trip(60), [(4, 4 + second), (20, 30), (30 + second, 40)], every, smoking=8)
    assert spans_of(clip, "smoking") == near((20, 40), within=0.3)


def test_a_phone_is_found_while_it_is_unclear_how_it_is_held(tmp_path):
    clip = found_in(tmp_path, Trip(30), [(5, 15)], phone_call=-0.1, phone_in_hand=-0.3)
    assert spans_of(clip, "phone_call") == near((5, 15), within=0.3) and not spans_of(clip, "phone_in_hand")


def test_an_empty_seat_and_a_plain_run_are_unseen_and_not_zero(tmp_path):
    clip = found_in(tmp_path, Trip(100).lose_head(10, 100), [], eating=8)
    assert (clip.summary["eating_s"], clip.summary["eating_seen_s"]) == (0, pytest.approx(40, abs=0.1))
    assert pd.isna(pd.read_csv(tmp_path / "out/trip.mp4.minutes.csv").eating_s[1])
    store(tmp_path / "plain", "trip.mp4", Trip().columns())
    assert pd.isna(load(tmp_path / "plain")["trip.mp4"].summary.get("eating_s"))


def test_the_real_model(demo_frames, demo_truth):
    try:
        folder = model.model_folder(None)
    except GpufaceError as error:
        pytest.skip(str(error))
    box = demo_truth[["head_x", "head_y", "head_w", "head_h"]].to_numpy()[:1]
    driver = upper_body(demo_frames[0].numpy(), Heads(box[:, :2] + box[:, 2:] / 2, box[:, 2]))
    # The model reads, which lets a picture without a person in it show an activity.
    sign = cv2.putText(np.full_like(driver, 255), "SMOKING", (5, 125), cv2.FONT_HERSHEY_DUPLEX, 1.5, 0, 3)
    exact, fast = (
        PictureEmbedder(folder, torch.device("cpu"), eight_bit).on_patches(None, picture_records([driver, sign]))
        for eight_bit in (False, True)
    )
    assert (unit_length(exact) * unit_length(fast)).sum(1).min() > 0.995
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuface.activity.wordings.embed_sentences", None)  # the shipped wordings need no text side
        odds = log_odds(fast, Config().events, model.model_hash(folder))
    assert {name: (values > 0).tolist() for name, values in odds.items()} == {
        name: [False, name == "smoking"] for name in SHIPPED_ACTIVITIES
    }
