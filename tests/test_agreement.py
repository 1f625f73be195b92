import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from gpuface.study.coding.agreement import BlandAltman, cohens_kappa, count_frames, match_events
from gpuface.study.coding.spans import Spans

SECONDS = np.arange(40) + 0.5
any_spans = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 8)), max_size=6).map(
    lambda rows: Spans.of((start, start + length, "") for start, length in rows)
)


def seconds_of(spans):
    return {second for start, end in spans.pairs() for second in range(int(start), int(end))}


@given(any_spans, any_spans)
def test_spans_combine_as_sets_do(first, second):
    mine, theirs = seconds_of(first), seconds_of(second)
    assert seconds_of(first.union(second)) == mine | theirs
    assert seconds_of(first.intersection(second)) == mine & theirs
    assert seconds_of(first.without(second)) == mine - theirs
    assert set(np.flatnonzero(first.covers(SECONDS))) == mine
    shared = [len(theirs & set(range(int(start), int(end)))) for start, end in first.pairs()]
    assert second.seconds_in(first.starts, first.ends).tolist() == pytest.approx(shared)
    assert first.touches(second).tolist() == [count > 0 for count in shared]


@given(any_spans, any_spans)
def test_events_pair_once_and_no_overlapping_two_stay_single(reference, rated):
    pairs = match_events(reference, rated)
    firsts, seconds = {i for i, _ in pairs}, {j for _, j in pairs}
    assert len(firsts) == len(seconds) == len(pairs)
    for i, (start, end) in enumerate(reference.pairs()):
        for j, (other_start, other_end) in enumerate(rated.pairs()):
            if min(end, other_end) > max(start, other_start):
                assert i in firsts or j in seconds
            else:
                assert (i, j) not in pairs


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_kappa_is_scikit_learns(frames):
    reference, rated = np.array(frames).T
    kappa = cohens_kappa(count_frames(reference, rated))
    if len({*reference, *rated}) == 1:
        assert kappa is None
    else:
        assert kappa == pytest.approx(cohen_kappa_score(reference, rated))


def test_limits_of_agreement():
    assert BlandAltman.of(np.array([1.0, 2, 3])) == BlandAltman(2, 2 - 1.96, 2 + 1.96)
    assert BlandAltman.of(np.array([1.0])) == BlandAltman(1, None, None)
