import random
from statistics import NormalDist

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from sdrsic.metrics.meteor import weigh_counts
from sdrsic.metrics.scorer import Scorer, scores_of
from sdrsic.metrics.significance import bootstrap

WITHOUT_JAVA = "bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"
Z = NormalDist().inv_cdf(0.975)


def runs(*seeds):
    """Statistics of runs whose images have these scores."""
    return [{"cider": np.column_stack([np.divide(scores, 100), np.ones(len(scores))])} for scores in seeds]


def gain(a, b, **options):
    estimates = bootstrap({"a": runs(*a), "b": runs(*b)}, **options)
    return estimates["b"]["cider"] - estimates["a"]["cider"]


@pytest.mark.parametrize("longest", [3, 20], ids=["brief", "wordy"])
def test_summed_statistics_give_pycocoevalcaps_score_of_any_sample(longest):
    rng = random.Random(0)

    def text(most):
        return " ".join(rng.choices("abcd", k=rng.randint(0, most)))

    references = [[text(12) for _ in range(rng.randint(1, 4))] for _ in range(30)]
    captions = [text(longest) for _ in references]
    statistics = Scorer(WITHOUT_JAVA).measure(captions, references)[1]
    each_cider = Cider().compute_score(dict(enumerate(references)), {i: [c] for i, c in enumerate(captions)})[1]
    for sample in (list(range(30)), rng.choices(range(30), k=30), [7]):
        truth, guess = dict(enumerate(references[i] for i in sample)), dict(enumerate([captions[i]] for i in sample))
        expected = [*Bleu().compute_score(truth, guess)[0], Rouge().compute_score(truth, guess)[0]]
        found = scores_of({name: values[sample].sum(axis=0) for name, values in statistics.items()})
        assert [found[name] / 100 for name in WITHOUT_JAVA] == pytest.approx([*expected, each_cider[sample].mean()])


def test_meteor_from_its_counts_equals_the_java_programs():
    """METEOR 1.5's own answers: the counts of each caption, its score, and the score of them all."""
    answers = {
        "6 7 3 4 1 1 2 2 1 1 0 0 0 0 0 0 1 1 0 0 3 5 5": 0.3067032584,
        "5 5 3 3 2 2 3 3 0 0 0 0 0 0 0 0 0 0 0 0 1 5 5": 1.0,
        "7 8 3 4 1 1 2 2 0 0 0 0 0 0 0 0 1 1 0 1 2 4 5": 0.2258614098,
        "0 3 0 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0": 0.0,
        "2 2 0 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0": 0.0,
        "8 8 4 4 2 2 3 3 0 0 0 0 1 1 0 0 0 0 0 0 3 6 6": 0.3403396342,
    }
    columns = weigh_counts([np.array(line.split(), float) for line in answers])
    assert scores_of({"meteor": columns})["meteor"] / 100 == pytest.approx(list(answers.values()))
    assert scores_of({"meteor": columns.sum(axis=0)})["meteor"] / 100 == pytest.approx(0.2856132645)


def test_images_are_paired_so_a_small_steady_gain_shows_beside_a_wide_spread():
    scores = np.random.default_rng(0).normal(200, 100, 50)
    steady, none = gain([scores], [scores + 1]), gain([scores], [scores])
    assert (steady.interval, steady.significant, steady.p) == ((1, 1), True, 2 / 10_001)
    assert (none.interval, none.significant, none.p) == ((0, 0), False, 1)


def test_one_seed_gives_the_interval_and_p_of_a_paired_z_test():
    a, noise = np.random.default_rng(1).normal(0, [[100], [40]], (2, 400))
    error = noise.std() / 20
    found = gain([a], [a + noise - noise.mean() + 1.5 * error])
    assert found.value == pytest.approx(1.5 * error, abs=0.01)
    assert found.interval == pytest.approx(((1.5 - Z) * error, (1.5 + Z) * error), abs=0.08 * error)
    assert found.p == pytest.approx(2 * NormalDist().cdf(-1.5), abs=0.015)
    assert not found.significant


def test_seeds_add_the_variance_of_their_mean_however_many_each_model_has():
    a, b = [10, 20], [12, 15, 27]
    found = gain(*([[score] * 5 for score in seeds] for seeds in (a, b)))
    assert found.value == pytest.approx(3)
    assert found.replicates.var() == pytest.approx(np.var(a, ddof=1) / 2 + np.var(b, ddof=1) / 3, rel=0.04)
    assert not found.significant


@pytest.mark.parametrize(("seeds", "seed_spread", "least"), [(1, 0, 0.92), (5, 10, 0.90)])
def test_the_interval_covers_a_known_gain(seeds, seed_spread, least):
    rng, covered = np.random.default_rng(2), []
    for _ in range(400):
        images = rng.gamma(2, 100, 60)
        a, b = (images + rng.normal(mean, 30, 60) + rng.normal(0, seed_spread, (seeds, 1)) for mean in (0, 7))
        low, high = gain(a, b, replicates=500).interval
        covered.append(low <= 7 <= high)
    assert least <= np.mean(covered) <= 0.975


def test_a_models_result_is_the_same_whatever_stands_beside_it():
    a, b, c = (runs(*seeds) for seeds in np.random.default_rng(3).normal(size=(3, 3, 2000)))
    alone, among = bootstrap({"a": a, "b": b}, replicates=1200), bootstrap({"c": c, "b": b, "a": a}, replicates=1200)
    for name in "ab":
        assert len(set(alone[name]["cider"].replicates)) == 1200
        assert alone[name]["cider"].replicates.tolist() == among[name]["cider"].replicates.tolist()


@pytest.mark.parametrize(("images", "p", "significant"), [(2, 0.5, False), (5, 1 / 16, False), (6, 1 / 32, True)])
def test_a_few_images_that_all_agree_may_do_so_by_luck(images, p, significant):
    found = bootstrap({name: [{"cider": np.tile([score, 1.0], (images, 1))}] for name, score in (("a", 1), ("b", 2))})
    gain = found["b"]["cider"] - found["a"]["cider"]
    assert (gain.interval, gain.p, gain.significant) == ((100, 100), p, significant)
