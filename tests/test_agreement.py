import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from simulated_studies import DETECTORS, agreement_coverage, share_coverage
from sklearn.metrics import cohen_kappa_score

from gpuface.study.coding.statistics import BlandAltman, cohens_kappa, corrected_share, count_frames, success_rate
from gpuface.study.spans import Spans, match_events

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
        assert np.isnan(kappa)
    else:
        assert kappa == pytest.approx(cohen_kappa_score(reference, rated))


def test_limits_of_agreement():
    assert BlandAltman.of(np.array([1.0, 2, 3])) == BlandAltman(2, 2 - 1.96, 2 + 1.96)
    assert BlandAltman.of(np.array([1.0])) == BlandAltman(1, None, None)


@pytest.mark.parametrize(("found", "missed"), [(8, 0), (5, 15), (0, 3)])
def test_with_one_event_a_driver_the_interval_is_clopper_and_pearsons(found, missed):
    successes = np.repeat([1, 0], [found, missed])
    exact = binomtest(found, found + missed).proportion_ci()
    assert success_rate(successes, 1 - successes)[1:] == pytest.approx(tuple(exact), abs=0.02)


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr("gpuface.study.coding.statistics.DRAWS", 500)


@pytest.mark.parametrize("detector", DETECTORS)
def test_the_corrected_share_holds_however_wrong_gpuface_is(detector, few_draws):
    outcome = share_coverage(detector, studies=120)
    assert outcome.coverage >= 0.93
    assert outcome.width < DETECTORS[detector].widest


def test_a_good_detector_narrows_the_interval(few_draws):
    good, useless = (
        share_coverage(name, studies=10, spans=300).width for name in ("finds 70% and invents some", "at random")
    )
    assert good < 0.7 * useless


def test_recall_and_kappa_hold_when_errors_go_by_driver(few_draws):
    assert min(agreement_coverage(drivers=8, studies=120)) >= 0.93


def test_a_sample_of_all_the_time_leaves_no_doubt():
    spans = np.array([[10, 2, 0, 5], [10, 4, 0, 1.0]])
    assert corrected_share(spans, 0.3, 20) == pytest.approx((0.3, 0.3, 0.3))
