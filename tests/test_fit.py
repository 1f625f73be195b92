import tomllib

import numpy as np
import pandas as pd
import pytest
from stored_trips import gpuface, store
from trips import Trip

from gpuface import GpufaceError, load

# Yaw and pitch. The two mirrors on the right differ only in height.
TARGETS = {"Left mirror": (-40, 0), "rear mirror": (30, -15), "Right/mirror": (35, 8), "lap": (0, 28)}
SHIPPED_MODEL = "1d59cdd6bf539c4a"  # the vectors of its wordings ship with gpuface, so it need not be here
ZONES = ["left_mirror", "rear_mirror", "right_mirror", "lap"]


def drive(folder, driver, targets=TARGETS):
    """Store a trip with three glances at each target, and give its coding."""
    random, trip = np.random.default_rng(driver), Trip(60, 10, seed=driver)
    rows = [(f"P{driver}/a.mp4", "coded", 0, 60, "")]
    for number, (zone, angles) in enumerate(3 * list(targets.items())):
        trip.glance(2 + 4 * number, 3 + 4 * number, *random.normal(angles, 2.5))
        rows.append((f"P{driver}/a.mp4", "glance", 2 + 4 * number, 3 + 4 * number, zone))
    store(folder, f"P{driver}/a.mp4", trip.columns())
    return rows


def fit(folder, rows, *options):
    coding, config = folder.parent / "coding.csv", folder.parent / "lab.toml"
    pd.DataFrame(rows, columns=["clip", "kind", "start_s", "end_s", "zone"]).to_csv(coding, index=False)
    printed = gpuface("fit", folder, coding, "-o", config, *options)
    gpuface("events", folder, "--config", config)
    return tomllib.loads(config.read_text()), printed


def test_zones_that_were_fitted_hold_for_a_driver_who_was_not_coded(tmp_path):
    *coded, _ = (drive(tmp_path / "out", driver) for driver in range(4))
    (tmp_path / "mine.toml").write_text('[events]\nlong_look_s = 3\n[coding]\nBlick = "glance"')
    config, printed = fit(tmp_path / "out", [row for rows in coded for row in rows], "--config", tmp_path / "mine.toml")
    assert (config["events"], config["coding"]) == ({"long_look_s": 3}, {"blick": "glance"})
    assert "| zones right | 0.0    | 1.0   | yes" in printed
    assert load(tmp_path / "out")["P3/a"].events.query("kind == 'eyes_off_road'").zone.tolist() == 3 * ZONES


def test_what_helps_only_the_driver_that_it_was_learned_from_is_not_kept(tmp_path):
    swapped = dict(zip(TARGETS, reversed(TARGETS.values()), strict=True))
    config, _ = fit(tmp_path / "out", drive(tmp_path / "out", 0) + drive(tmp_path / "out", 1, swapped))
    assert config == {}


def test_one_driver_teaches_nothing(tmp_path):
    config, printed = fit(tmp_path / "out", [*drive(tmp_path / "out", 0), ("P0/a", "singing", 1, 2, "")])
    assert config == {} and "With one driver" in printed and "Not learned: singing" in printed


def test_a_corrections_file_teaches_nothing(tmp_path):
    drive(tmp_path / "out", 0)
    (tmp_path / "fix.csv").write_text("clip,action,kind,start_s,end_s\na,confirm,eyes_off_road,2,3")
    with pytest.raises(GpufaceError, match=r"fix\.csv is a corrections file"):
        gpuface("fit", tmp_path / "out", tmp_path / "fix.csv", "-o", tmp_path / "lab.toml")


def test_an_activity_of_the_labs_own_is_learned_from_the_embeddings(tmp_path):
    random, rows = np.random.default_rng(0), []
    reaching = random.normal(0, 10, 768)
    for driver in range(4):
        trip, start_s = Trip(60, 10), 10 + 5 * driver
        pictures = random.normal(0, 10, (600, 768)) + np.outer(trip.during(start_s, start_s + 15), reaching)
        pictures[np.arange(600) % 10 > 0] = 0
        columns = trip.columns() | {"embedding": pictures.clip(-127, 127).astype(np.int8)}
        store(tmp_path / "out", f"P{driver}/a.mp4", columns, info={"activity_model_hash": SHIPPED_MODEL})
        kinds = [("coded", 0, 60), ("Reaching back", start_s, start_s + 15), ("daydreaming", 50 - driver, 55)]
        rows += [(f"P{driver}/a", *kind, "") for kind in kinds if driver < 3]
    config, _ = fit(tmp_path / "out", rows)
    assert list(config["activities"]) == ["reaching_back"]
    events = load(tmp_path / "out")["P3/a"].events.query("kind == 'reaching_back'")
    assert events[["start_s", "end_s"]].values.tolist() == [pytest.approx([25, 40], abs=1.1)]


def test_the_state_model_learns_what_a_lab_calls_a_blink(tmp_path):
    """This lab counts only the blinks in which the lids meet."""
    rows = []
    for driver in range(4):
        trip = Trip(90, seed=driver, reader=True)
        for start_s in range(2, 88, 4):
            trip.close_eyes(start_s, start_s + 0.25).close_eyes(start_s + 2, start_s + 2.25, to=0.04)
            rows.append((f"P{driver}/a", "blink", start_s, start_s + 0.25, ""))
        store(tmp_path / "out", f"P{driver}/a.mp4", trip.columns())
        rows.append((f"P{driver}/a", "coded", 0, 90, ""))
    assert load(tmp_path / "out")["P3/a"].summary.blinks > 35
    config, _ = fit(tmp_path / "out", [row for row in rows if row[0] != "P3/a"])
    assert list(config) == ["states"]
    assert load(tmp_path / "out")["P3/a"].summary.blinks == pytest.approx(22, abs=2)
