import pytest

from gpuface import Config, GpufaceError


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    return tmp_path / "mine.toml"


def test_a_file_changes_only_its_keys_however_it_is_saved(tmp_path):
    text = 'extends = "fast"\nmodel = "m.safetensors"\n[head]\nside = "left"\n'
    found = Config(written(tmp_path, text))
    assert (found.head.side, found.model_path) == ("left", tmp_path / "m.safetensors")
    assert found.face == Config("fast").face != Config("default").face
    windows = text.replace("\n", "\r\n\r\n").replace("head", "Head").replace("side", "SIDE").replace("left", "Left")
    assert Config(written(tmp_path, windows, "utf-8-sig")) == found


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[head]\nsied = 'left'", "unknown key head.sied; did you mean head.side"),
        ("[face]\ntop = 0", "face.top is 0"),
        ("[view]\nturn = 45", "view.turn is 45"),
        ("[head]\nnetwork = false\nviola_jones = false", "cannot both be false"),
        ("extends = 'fast'\n[face]\nrefine = false", "without refine"),
        ("extends = 'quick'", "must be one of"),
        ("side = left", "not valid"),
        ("#" * (2**20 + 1), "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_gets_one_line(tmp_path, text, cause):
    with pytest.raises(GpufaceError, match=cause) as caught:
        Config(written(tmp_path, text))
    assert "\n" not in str(caught.value)


def test_zones_keep_their_names_and_their_errors_say_where(tmp_path):
    found = Config(written(tmp_path, '[Zones]\n"Left Mirror" = { Yaw = [-60, -30], pitch = [0, 10] }'))
    assert {name: zone.yaw for name, zone in found.events.zones.items()} == {"Left Mirror": (-60, -30)}
    with pytest.raises(GpufaceError, match=r": zones\.lap\.pitch is missing"):
        Config(written(tmp_path, "[zones]\nlap = { yaw = [-9, 9] }"))


@pytest.mark.parametrize("value", [True, False])
def test_half_precision_is_the_old_name_of_eight_bit(tmp_path, value):
    assert Config(written(tmp_path, f"half_precision = {str(value).lower()}")).eight_bit == value


def test_keywords_change_what_a_file_would(tmp_path):
    text = 'extends = "fast"\n[head]\nside = "left"\n[events]\nyawn_s = 2\n'
    text += "[zones]\nLap = { yaw = [-9, 9], pitch = [9, 30] }"
    lap = {"yaw": (-9, 9), "pitch": (9, 30)}
    made = Config("fast", zones={"Lap": lap}, head={"side": "left"}, events={"yawn_s": 2})
    assert made == Config(written(tmp_path, text)) != Config()
    with pytest.raises(GpufaceError, match=r"did you mean head\.side"):
        Config(head={"sied": "left"})


def test_stored_settings_are_not_laid_over_todays_defaults():
    stored = Config().model_dump(mode="json")
    del stored["deblock_b_frames"]  # as release 0.1 wrote them, which always deblocked
    assert (Config.model_validate(stored).deblock_b_frames, Config().deblock_b_frames) == (True, False)
