import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dialoflow.analysis.correlations import correlations
from dialoflow.analysis.differences import mean_difference, rate_difference
from dialoflow.analysis.intervals import critical_value
from dialoflow.analysis.statistics import mean_estimate, rate_estimate

NOTHING = {"value": None, "low": None, "high": None}
seeds, sizes = st.integers(0, 1000), st.integers(8, 60)


def ends(estimate):
    return estimate["low"], estimate["high"]


@pytest.mark.parametrize(("freedom", "tolerance"), [(4, 0.01), (9, 3e-4), (29.5, 1e-6), (5000, 1e-9)])
@pytest.mark.parametrize("tail", [0.2, 0.025, 0.0125, 0.0013])
def test_critical_values_equal_scipys(tail, freedom, tolerance):
    assert critical_value(tail, freedom) == pytest.approx(stats.t.isf(tail, freedom), rel=tolerance)


@given(seeds, sizes, sizes)
def test_means_and_their_differences_equal_scipys(seed, size, other_size):
    generator = numpy.random.default_rng(seed)
    first, second, other = generator.normal(size=size), generator.normal(size=size), generator.normal(0, 3, other_size)
    for found, test in [
        (mean_estimate(first), stats.ttest_1samp(first, 0)),
        (mean_difference(first, second, True).estimate(0.025), stats.ttest_rel(second, first)),
        (mean_difference(first, other, False).estimate(0.025), stats.ttest_ind(other, first, equal_var=False)),
    ]:
        assert ends(found) == pytest.approx(tuple(test.confidence_interval()), abs=1e-3)


@given(seeds, st.integers(12, 60))
def test_correlations_equal_scipys(seed, size):
    x, y = numpy.random.default_rng(seed).integers(8, size=(2, size))
    found, pearson = correlations(x, y), stats.pearsonr(x, y)
    assert found["pearson"]["value"] == pytest.approx(pearson.statistic)
    assert ends(found["pearson"]) == pytest.approx(tuple(pearson.confidence_interval()))
    assert found["spearman"]["value"] == pytest.approx(stats.spearmanr(x, y).statistic)


def test_spearmans_interval_is_near_scipys_bootstrap():
    x, noise = numpy.random.default_rng(0).normal(size=(2, 150))

    def spearman(x, y, axis):
        return stats.pearsonr(stats.rankdata(x, axis=axis), stats.rankdata(y, axis=axis), axis=axis).statistic

    expected = stats.bootstrap((x, x + noise), spearman, paired=True, n_resamples=2000, rng=0).confidence_interval
    assert ends(correlations(x, x + noise)["spearman"]) == pytest.approx(tuple(expected), abs=0.025)


@pytest.mark.parametrize(
    ("first", "second"), [([1, 2, 3, 4], [1, 2, 4, 3]), ([0.1] * 7, range(7)), (range(50), [0] * 48 + [1, 1])]
)
def test_too_few_items_or_too_few_that_differ_have_no_correlation(first, second):
    assert correlations(first, second) == {"pearson": NOTHING, "spearman": NOTHING}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_perfect_order_of_five_is_not_certain(sign):
    for found in correlations(range(5), [sign * n for n in range(5)]).values():
        assert found["value"] == sign and found["high"] - found["low"] > 0.8


def test_few_or_equal_values_get_no_interval():
    assert mean_estimate([]) == NOTHING
    assert mean_estimate([1, 2, 3, 4]) == NOTHING | {"value": 2.5}
    assert mean_estimate([0.5] * 30) == NOTHING | {"value": 0.5}


@pytest.mark.parametrize("hits", [0, 3, 40, 200])
def test_the_rate_of_single_turns_has_wilsons_interval(hits):
    found = rate_estimate((numpy.arange(200) < hits) * 1.0, numpy.ones(200))
    assert ends(found) == pytest.approx(tuple(stats.binomtest(hits, 200).proportion_ci(method="wilson")), abs=1e-3)


def test_turns_that_fail_together_are_worth_one():
    hits, sizes = (numpy.arange(40) < 8) * 1.0, numpy.ones(40)
    assert rate_estimate(10 * hits, 10 * sizes) == pytest.approx(rate_estimate(hits, sizes))
    for paired in (False, True):
        single, tenfold = (rate_difference((0 * hits, n * sizes), (n * hits, n * sizes), paired) for n in (1, 10))
        assert (tenfold.value, tenfold.error) == pytest.approx((0.2, single.error))


def test_the_rates_interval_holds_the_true_rate_95_times_in_100():
    generator = numpy.random.default_rng(0)
    sizes = generator.integers(1, 12, size=(1000, 80))
    hits = generator.binomial(sizes, generator.beta(0.5, 4.5, sizes.shape))
    intervals = [ends(rate_estimate(*sample)) for sample in zip(hits, sizes, strict=True)]
    assert 0.92 < numpy.mean([low < 0.1 < high for low, high in intervals]) < 0.98


def test_the_dialogues_needed_show_the_difference_four_times_in_five():
    generator = numpy.random.default_rng(0)
    sample = stats.zscore(generator.normal(size=60), ddof=1)
    gap, needed = mean_difference(sample, sample + 0.3, False).to_show(0.0125, 0.05)
    trials = [mean_difference(*generator.normal([[0], [gap]], size=(2, needed)), False) for _ in range(600)]
    assert gap == pytest.approx(0.3)
    assert 0.75 < numpy.mean([trial.change(0.0125, 0.05) == "rose" for trial in trials]) < 0.87
