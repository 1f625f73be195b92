"""Judging on the review page: no verdict is lost or changed, and everything can be done."""

# ruff: noqa: F811 (the imported fixtures are named again as arguments)

import json
import random

import pandas as pd
from review_page import browser, events_in, merge, page, tab  # noqa: F401
from review_study import OTHER, TRIP, folder, original, store_study  # noqa: F401
from stored_trips import gpuface


def of_kind(events, kind):
    return [event[1:] for event in events if event[0] == kind]


def agrees(page, folder, name=TRIP):
    """Merges the reviewer's file, and gives the events that both the page and events.csv hold."""
    shown = page.standing()
    merge(folder, page.save(folder.parent))
    assert events_in(folder, name) == shown
    return shown


def test_a_difference_is_queued_for_a_final_word_and_an_old_verdict_stays_beaten(page, folder, tmp_path):
    page.open(folder, TRIP, "A")
    page.press("j r r")
    first = page.save(tmp_path)
    page.open(folder, TRIP, "B b")
    page.press("j a u j a")  # takes back the verdict on the blink, and accepts the closure
    second = page.save(tmp_path)
    assert (first.name, second.name) == ("corrections-A.csv", "corrections-B-b.csv")
    assert "disagreements: 1" in merge(folder, second, first)

    page.open(folder, TRIP, "A")
    assert page.statuses()[:2] == ["rejected", "disputed"]
    page.click_at(10, "yawn")
    page.press("r")
    events = agrees(page, folder)
    assert [len(of_kind(events, kind)) for kind in ("blink", "long_closure", "yawn")] == [0, 1, 0]

    page.open(folder, reviewer="C")
    page.click("#open-disagreements")
    page.click("#opinions li:has-text('rejected') button")
    assert page.inner_text("#tally") == "1 of 1 settled"
    assert of_kind(agrees(page, folder), "long_closure") == []
    assert pd.read_csv(folder / "disagreements.csv").empty


def test_relabelling_into_a_neighbour_and_back_changes_nothing(page, folder):
    page.open(folder, TRIP)
    looks = of_kind(page.standing(), "eyes_off_road")
    page.drag(16, 16.3, "blink")
    page.press("1 5")
    assert "the two count as one" in page.inner_text("#card-effect")
    merge(folder, page.save(folder.parent))
    assert [look[:4] for look in of_kind(events_in(folder, TRIP), "eyes_off_road")] == [look[:4] for look in looks]
    page.reload()
    page.press("1")
    page.click_at(6.5, "eyes_off_road")
    page.press("3 5")
    assert of_kind(agrees(page, folder), "eyes_off_road") == [[*looks[0][:2], "right", "mirror", True], looks[1]]


def test_an_edge_dragged_over_a_neighbour_and_back_leaves_the_neighbour(page, folder):
    page.open(folder, TRIP)
    before = page.standing()
    [[first, last, *_]] = of_kind(before, "long_closure")
    page.drag(first / 15, 0.5, "long_closure")
    page.drag(7 / 15, (first + 0.5) / 15, "long_closure")
    events = agrees(page, folder)
    assert of_kind(events, "blink") == of_kind(before, "blink")
    assert of_kind(events, "long_closure") == [[first, last, "", "", True]]


def test_a_drag_from_an_events_edge_or_marks_that_touch_it_make_it_longer(page, folder):
    page.open(folder, TRIP)
    count = len(page.entries())
    [[first, last, *_]] = of_kind(page.standing(), "head_off_road")
    page.drag((last + 1) / 15, 19.03, "head_off_road")
    page.press("4 ArrowRight i ArrowRight o 4")
    assert of_kind(page.standing(), "head_off_road") == [[first, 287, "right", "", True]]
    page.click_at(16.02, "head_off_road")
    page.press("ArrowRight b a")
    assert len(page.entries()) == count
    assert of_kind(agrees(page, folder), "head_off_road") == [[241, 287, "right", "", True]]


def test_one_glance_can_follow_another_at_once(page, folder):
    page.open(folder, TRIP)
    page.click_at(12.02)
    page.press("i Shift+ArrowRight o 5 d i Shift+ArrowRight o 5 d d")
    assert of_kind(agrees(page, folder), "eyes_off_road")[1:3] == [
        [180, 195, "left", "other", True],
        [196, 210, "right", "other", True],
    ]


def test_a_click_moves_no_button(page, original):
    def places():
        return [button.bounding_box() for button in page.locator("#card nav button:visible").all()]

    page.open(original, TRIP)
    page.click_at(6.5, "eyes_off_road")
    before = places()
    for command in ("directions:left", "directions:up", "kinds:yawn", "kinds:head_off_road"):
        page.do(command)
        assert places() == before


def test_keys_act_on_an_event_that_was_just_added_in_a_queue(page, folder):
    page.open(folder, OTHER)
    before = page.standing()
    page.do("tabs:doubtful")
    page.press("j")
    page.drag(1.02, 2.02, "eyes_off_road")
    page.press("5 d a")
    assert page.entries("[aria-selected]") == page.entries()[:1]
    assert agrees(page, folder, OTHER) == sorted([*before, ["eyes_off_road", 15, 30, "left", "other", True]])


def test_going_back_for_skipped_items_leaves_the_finished_ones(page, original):
    page.open(original, TRIP)
    page.press("j j r r j r r")
    assert page.statuses() == ["", "rejected", "rejected", "", "rejected", "rejected"]
    page.press("j a a a")
    assert page.statuses() == ["accepted", "rejected", "rejected", "accepted", "rejected", "rejected"]


def test_rival_additions_and_opposite_final_words_are_queued_until_settled(page, folder, tmp_path):
    def work(reviewer, tab, keys, drag=None):
        page.open(folder, TRIP, reviewer)
        page.do(f"tabs:{tab}")
        if drag:
            page.drag(*drag, "yawn")
        page.press(keys)
        return page.save(tmp_path)

    assert "disagreements: 1" in merge(folder, work("A", "events", "3", (13, 14)), work("B", "events", "2", (13.1, 14)))
    finals = work("C", "disagreements", "j a r"), work("D", "disagreements", "j r a")
    assert "disagreements: 2" in merge(folder, *finals)
    assert "disagreements" not in merge(folder, work("E", "disagreements", "j a r"))
    assert [len(of_kind(events_in(folder, TRIP), kind)) for kind in ("yawn", "long_closure")] == [2, 1]


def test_activities_are_added_to_a_clip_that_was_run_without_the_model(page, folder):
    page.open(folder, TRIP)
    page.drag(13.02, 14.02, "yawn")
    page.press("6")
    page.drag(0.02, 0.52, "phone_call")
    page.select_option("#activity", label="New activity…")
    page.fill("#answer", "Video")
    assert page.evaluate("$('answer').validationMessage") == "gpuface uses this name for something else"
    page.answer("Reaching back")
    events = agrees(page, folder)
    assert of_kind(events, "phone_call") == [[195, 210, "", "", True]]
    assert of_kind(events, "reaching_back") == [[0, 7, "", "", True]]


def test_a_saved_file_does_not_count_as_safe_until_it_is_merged(page, folder, tmp_path):
    page.open(folder, TRIP)
    page.press("j r")
    path = page.save(tmp_path)
    assert page.inner_text("#save-text") == "Save corrections (1 not merged)"
    assert "Check that your browser has saved" in page.inner_text("#notice")
    merge(folder, path)
    page.reload()
    assert page.inner_text("#save-text") == "Save corrections"


def test_a_verdict_changed_in_a_spreadsheet_outlasts_the_pages_next_file(page, folder, tmp_path):
    page.open(folder, TRIP, "Zoë")
    page.press("j a")
    path = page.save(tmp_path)
    path.write_bytes(path.read_bytes().replace(b",accept,", b",reject,"))
    merge(folder, path)
    page.reload()
    assert page.statuses()[0] == "rejected"
    page.press("r")
    assert [kind for kind, *_ in agrees(page, folder) if kind in ("blink", "long_closure")] == []


def test_rows_that_the_page_of_format_2_left_in_the_browser_are_kept(page, folder, tmp_path):
    page.open(folder, TRIP, "Anna")
    video, start, end = page.evaluate(
        "[view.clip.formerIds[0] ?? view.clip.video, view.entries[0].start, view.entries[0].end]"
    )
    row = {"kind": "blink", "start": start, "end": end, "newKind": "blink", "newStart": start, "newEnd": end}
    row |= {"direction": "", "zone": "", "reviewer": "anna", "final": False, "undoes": None, "saved": False}
    rows = [
        row | {"action": "reject", "given": 1_700_000_000_001},
        row | {"action": "accept", "given": 1_700_000_000_002},
        row | {"action": "undo", "given": 1_700_000_000_003, "undoes": 1_700_000_000_002},
        row | {"action": "reject", "given": 1_700_000_000_004, "kind": "audit", "newKind": "audit"},
    ]
    key = f'gpuface-verdicts:{{"video":"{video}","reviewer":"anna"}}'
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, json.dumps(rows)])
    page.reload()
    assert page.statuses() == ["rejected", *[""] * 5]
    assert of_kind(agrees(page, folder), "blink") == []
    assert not pd.read_csv(folder / f"{TRIP}.corrections.csv").edit_of.any()


def random_keys(chance, count):
    def move():
        return chance.choice(["ArrowLeft", "ArrowRight"]) + chance.choice(["", " shift"])

    steps = [
        lambda: [chance.choice("jjjkk"), chance.choice("aarr")],
        lambda: [chance.choice("jk"), chance.choice("123456dzwuu")],
        lambda: [chance.choice("jk"), move(), move(), chance.choice("be")],
        lambda: ["i", move(), move(), "o", chance.choice("123456")],
        lambda: ["k"] * 4,
    ]
    return [key for _ in range(count) for key in chance.choice(steps)()]


def family(kind):
    return "blink" if kind == "long_closure" else kind


def as_joined(events):
    """Events of one family that share a frame are one row of events.csv, named after the longest."""
    groups = []
    for event in sorted(events, key=lambda event: (family(event[0]), event[1], event[0])):
        if groups and family(groups[-1][0][0]) == family(event[0]) and event[1] <= max(e[2] for e in groups[-1]):
            groups[-1].append(event)
        else:
            groups.append([event])
    rows = []
    for group in groups:
        kind, _, _, direction, zone, corrected = max(group, key=lambda event: event[2] - event[1])
        rows.append([kind, group[0][1], max(e[2] for e in group), direction, zone, corrected or len(group) > 1])
    return sorted(rows)


def test_random_verdicts_by_two_reviewers_leave_the_page_and_the_events_agreeing(page, folder, tmp_path):
    chance, files = random.Random(0), {}
    press_all = """(keys) => keys.forEach((name) => {
      const [key, shift] = name.split(" ");
      document.body.dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey: Boolean(shift), bubbles: true }));
    })"""
    disputed = 0
    for _ in range(4):
        # The first works unseen by the second, whose page must agree with the events once their file alone is merged.
        for reviewer in chance.sample("AB", 2):
            page.open(folder, TRIP, reviewer)
            page.do(f"tabs:{chance.choice(['events', 'events', 'events', 'disagreements'])}")
            page.evaluate(press_all, [*random_keys(chance, 8), "i", "1"])
            files[reviewer] = page.save(tmp_path)
        shown = page.standing()
        merge(folder, files[reviewer])
        assert events_in(folder, TRIP) == as_joined(shown)

        merge(folder, *chance.sample(list(files.values()), 2))
        page.reload()
        assert events_in(folder, TRIP) == as_joined(page.standing())
        listed = pd.read_csv(folder / "disagreements.csv").query("stands")[["kind", "start_s", "end_s"]]
        assert page.evaluate("view.items.filter((item) => item.disputed).length") == len(listed.drop_duplicates())
        disputed += len(listed)
    assert disputed > 0
    assert not pd.read_csv(folder / f"{TRIP}.corrections.csv").edit_of.any()  # the page and Python make the same ids


def test_the_card_says_what_rejecting_tracking_does_and_the_list_shows_it(page, folder):
    page.open(folder, OTHER)
    page.do("tabs:doubtful")
    page.click("#entries li:has-text('head with no face')")
    assert "right if the face is turned away" in page.inner_text("#card")
    assert "unseen: it cuts" in page.inner_text("#card-effect")
    page.press("r")
    page.do("tabs:events")
    assert page.statuses().count("cut") == 2  # the head's look and the eyes'
    merge(folder, page.save(folder.parent))
    assert len(of_kind(events_in(folder, OTHER), "head_off_road")) == 2


def test_verdicts_belong_to_the_video_and_not_to_the_folder(page, folder, tmp_path):
    page.open(folder, TRIP)
    page.press("j r")
    gpuface("review", folder.rename(tmp_path / "renamed"), status=1)
    page.open(tmp_path / "renamed", TRIP)
    assert page.statuses()[0] == "rejected"
    assert page.inner_text("#save-text") == "Save corrections (1 new)"

    page.open(store_study(folder, seed=7), TRIP)
    assert set(page.statuses()) == {""}
    with page.expect_download() as download:
        page.do("saveStrays")
    download.value.save_as(tmp_path / "others.csv")
    merge(tmp_path / "renamed", tmp_path / "others.csv")
    assert of_kind(events_in(tmp_path / "renamed", TRIP), "blink") == []


def test_keys_act_once_on_what_is_on_screen(page, original):
    page.open(original, TRIP)
    page.press("j r u")
    assert set(page.statuses()) == {""}
    assert page.inner_text("#card-title") == "blink"

    page.click_at(10)  # far from the blink
    page.press("r j")
    page.do("tabs:doubtful", "tabs:events")
    page.press("r")
    assert set(page.statuses()) == {""}

    page.click_at(4, "long_closure")
    for _ in range(3):
        page.keyboard.down("r")
    page.keyboard.up("r")
    page.click('[data-command="accept"]', click_count=2)
    assert page.statuses()[:4] == ["", "rejected", "accepted", ""]


def test_undo_takes_back_a_saved_and_merged_action_in_another_clip(page, folder):
    page.open(folder, TRIP)
    page.press("j 2 r")
    agrees(page, folder)
    page.open(folder, OTHER)
    page.press("u")
    assert (page.inner_text("h1"), page.statuses()[0]) == (TRIP, "was blink")
    assert len(of_kind(agrees(page, folder), "long_closure")) == 2


def test_the_place_in_a_queue_outlasts_a_reload_and_other_work(page, original):
    page.open(original)
    page.click("#open-doubtful")
    page.press("a")
    second = page.entries("[aria-selected]")
    assert second == page.entries()[1:2]
    page.reload()
    page.press("i ArrowRight o 1")
    assert page.entries("[aria-current]") == second
    assert page.inner_text("#card-title") == "blink"
    page.press("r")
    assert page.entries("[aria-selected]") == second


def test_every_correction_can_be_made_with_the_mouse(page, folder):
    page.set_viewport_size({"width": 1366, "height": 640})  # what a browser's bars leave of 768
    page.open(folder, TRIP, reviewer=None)
    page.do("next", "reject")
    page.answer("Ünal")
    page.wait("logbook.rows.length")
    page.do("kinds:blink", "withdraw", "accept", "reject", "undo", "directions:up", "frameOn", "begin")
    first = page.frame()
    page.do("secondOn", "end")
    page.select_option("#zone", label="New zone…")
    page.answer("Phone holder")
    page.wait("view.selection().zone === 'Phone holder'")
    page.click_at(16, "eyes_off_road")
    page.select_option("#zone", "lap")
    page.click_at(13.02)
    page.do("markFirst", "secondOn", "markLast", "kinds:yawn", "zoomIn", "zoomOut")
    page.drag(8.5, 12.5, "blink")
    page.do("rejectTracking")
    page.set_viewport_size({"width": 1366, "height": 768})

    assert page.statuses().count("unseen") == 1
    merge(folder, page.save(folder.parent))
    events = events_in(folder, TRIP)
    assert of_kind(events, "blink") == []
    assert of_kind(events, "yawn") == [[195, 210, "", "", True]]
    glance, look = of_kind(events, "eyes_off_road")
    assert (glance, look[3]) == ([first, first + 15, "up", "Phone holder", True], "lap")
    assert set(pd.read_csv(folder / f"{TRIP}.corrections.csv").reviewer) == {"Ünal"}


def test_verdicts_left_unsaved_by_version_1_can_be_saved(page, folder, tmp_path):
    gpuface("review", folder, status=1)
    page.open(folder)
    row = {"clip": TRIP, "action": "reject", "kind": "yawn", "start": 9, "end": 12, "newKind": "", "direction": ""}
    page.evaluate("text => localStorage.setItem(overview.version1Key, text)", json.dumps([row | {"unsaved": True}]))
    page.reload()
    with page.expect_download() as download:
        page.do("saveVersion1")
    download.value.save_as(tmp_path / "earlier.csv")
    merge(folder, tmp_path / "earlier.csv")
    assert of_kind(events_in(folder, TRIP), "yawn") == []


def test_a_browser_that_stores_nothing_says_so_and_still_saves(page, folder):
    page.open(folder, TRIP)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    page.press("j r")
    assert page.is_visible("#not-kept")
    assert of_kind(agrees(page, folder), "blink") == []


def test_two_tabs_keep_each_others_verdicts(page, original):
    page.open(original, TRIP)
    second = page.context.new_page()
    second.goto(page.url)
    second.locator("#entries li").nth(1).click()
    second.keyboard.press("a")
    page.wait("logbook.rows.length")
    second.close()
    page.press("j r")
    page.reload()
    assert page.statuses()[:2] == ["rejected", "accepted"]
