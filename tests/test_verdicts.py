"""The corrections model, on made-up events."""

from itertools import pairwise

import pytest
from correction_cases import CASES, FOUND, TIMELINE, describe_all, expected_of, random_rows, rows_of
from hypothesis import given

from gpuface.batch.merging import IncomingRow, merge
from gpuface.behaviour.corrections import correct_events
from gpuface.behaviour.verdicts import disagreements, family
from gpuface.store.corrections import read_corrections, write_corrections


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_shared_cases(case):
    corrected = correct_events(rows_of(case), FOUND, TIMELINE)
    assert describe_all(corrected.events) == expected_of(case)
    assert len(disagreements(rows_of(case))) == case.get("disputed", 0)
    assert len(corrected.unmatched) == case.get("unmatched", 0)


@given(random_rows())
def test_events_of_one_family_never_overlap(rows):
    events = sorted(correct_events(rows, FOUND, TIMELINE).events, key=lambda e: (family(e.kind), e.start_frame))
    for one, following in pairwise(events):
        assert family(one.kind) != family(following.kind) or one.end_frame < following.start_frame


@given(random_rows(reviewers=("A", "B")))
def test_files_can_be_merged_in_any_order_and_more_than_once(rows):
    def merged(reviewers):
        stored = []
        for reviewer in reviewers:
            stored = merge(stored, [IncomingRow(row, 0) for row in rows if row.reviewer == reviewer]).corrections
        return stored

    assert merged("AB") == merged("BA") == merged("ABA") == rows


@given(rows=random_rows())
def test_rows_come_back_from_their_file(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_corrections(path, rows)
    assert read_corrections(path) == rows
