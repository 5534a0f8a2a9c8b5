"""Recommender: what it takes, what it learns, and how it goes on."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from support.helpers import assert_same_bits

import lossext as lx
from lossext.models import Recommender

LOSSES = [None, lx.SampledSoftmaxLoss(), lx.BPRLoss(), lx.NegativeSamplingLoss(reduction="sum")]


def quiet(**options):
    return Recommender(**{"width": 12, "progress": False} | options)


def learned(model):
    return model.user_vectors, model.item_vectors, model.item_bias


def tastes(rng, users=200, items=100, groups=5):
    """Each user has about half the items of one group, and no others."""
    own = np.arange(users)[:, None] % groups == np.arange(items) % groups
    return sparse.csr_array(own & (rng.random(own.shape) < 0.5))


def share_in_own_group(model, users, groups=5):
    return np.mean(model.recommend(users, k=3)[0] % groups == users[:, None] % groups)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_it_finds_each_users_group(loss, rng):
    assert share_in_own_group(quiet(loss=loss).fit(tastes(rng)), np.arange(200)) > 0.99


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_tiny_and_lopsided_data_stay_bounded(loss, rng):
    """One user has every item, and one item has nearly all the confidence."""
    lopsided = (rng.random((300, 3)) < 0.5) * [1e6, 1, 1]
    lopsided[0] = 1
    for values in [[1]], np.ones((2, 2)), lopsided:
        model = quiet(loss=loss).fit(sparse.csr_array(values))
        assert max(np.abs(each).max() for each in learned(model)) < 20
        assert model.recommend([0], k=2)[0].tolist() == [[-1, -1]]


def test_it_recommends_the_best_items_that_a_user_lacks(rng):
    liked = tastes(rng)
    model, users = quiet(epochs=5).fit(liked), np.array([[7, 0], [7, 199]])
    scores = model.user_vectors.astype(float) @ model.item_vectors.T + model.item_bias
    scores = np.where(liked.toarray(), -np.inf, scores)[users]
    ids, found = model.recommend(users, k=4)
    np.testing.assert_array_equal(ids, np.argsort(-scores)[..., :4])
    np.testing.assert_allclose(found, np.take_along_axis(scores, ids, -1), rtol=1e-6)
    assert_same_bits(model.recommend(199, k=4), (ids[1, 1], found[1, 1]))
    assert model.recommend([])[0].shape == (0, 10)
    for bad, error in (-1, IndexError), (200, IndexError), ([True], TypeError), ("ann", TypeError):
        with pytest.raises(error, match=r"user .* is not among the 200|users must be integers"):
            model.recommend(bad)


def test_a_user_without_interactions_gets_the_popular_items(rng):
    liked = rng.random((300, 30)) < np.where(np.arange(30) % 10 == 3, 0.6, 0.1)
    liked[0] = liked[:, 0] = False
    model = quiet().fit(sparse.csr_array(liked))
    ids, scores = model.recommend(0, k=30)
    assert_same_bits(scores, np.sort(model.item_bias)[::-1])
    assert (sorted(ids[:3]), ids[-1]) == ([3, 13, 23], 0)


def test_the_softmax_of_the_scores_follows_the_confidences():
    confidences = np.tile(np.resize([1.0, 4.0], 200), (50, 1))
    model = quiet(epochs=30).fit(sparse.csr_array(confidences))
    scores = (model.user_vectors @ model.item_vectors.T + model.item_bias).reshape(-1, 2).mean(0)
    assert np.exp(scores[1] - scores[0]) == pytest.approx(4, rel=0.05)


def test_any_form_of_the_matrix_gives_the_same_model_and_stays_as_it_was(rng):
    liked = tastes(rng, 20, 20)
    expected, (users, items) = learned(quiet(epochs=2).fit(liked)), liked.nonzero()
    # Shuffled, each pair in two halves, and with a stored zero.
    order = np.tile(rng.permutation(len(users)), 2)
    entries = np.r_[users[order], 0], np.r_[items[order], 1]
    untidy = sparse.coo_matrix(
        (np.append(np.full(len(order), 100), 0).astype("i1"), entries), (20, 20)
    )
    for form in untidy, liked.tocsc() * 7.0, liked.tolil(), liked.todok(), liked * 1e308:
        before = pickle.dumps(form)
        assert_same_bits(learned(quiet(epochs=2).fit(form)), expected)
        assert pickle.dumps(form) == before


def test_the_model_follows_the_seed_and_not_the_threads(rng, on_threads):
    liked, model = tastes(rng, 600, 600), quiet(epochs=2)
    found = on_threads(lambda: learned(model.fit(liked)))
    assert_same_bits(*found)
    assert not np.array_equal(found[0][2], quiet(epochs=2, seed=1).fit(liked).item_bias)


def test_partial_fit_takes_in_new_users_and_items_and_resumes_from_a_pickle(rng):
    liked = tastes(rng).toarray()
    first, second = liked[:150, :80], liked.copy()
    second[:150, :80] = False
    model = quiet().partial_fit(sparse.csr_array(first))
    assert_same_bits(learned(model), learned(quiet().fit(sparse.csr_array(first))))
    stored, second = pickle.dumps(model), sparse.csr_array(second)
    model.partial_fit(second)
    assert_same_bits(learned(model), learned(pickle.loads(stored).partial_fit(second)))
    model.partial_fit(sparse.eye(1))  # which must not make it forget the rest
    assert share_in_own_group(model, np.arange(200)) > 0.99
    ids, _ = model.recommend(np.arange(200))
    assert not np.take_along_axis(liked, ids, 1).any()
    assert (ids >= 80).any()


def test_partial_fit_goes_on_from_the_present_vectors(rng):
    model = quiet(epochs=2).fit(liked := tastes(rng))
    before, model.lr = [each.copy() for each in learned(model)], 0
    assert_same_bits(learned(model.partial_fit(liked)), before)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_fit_that_diverges_changes_nothing(method, rng):
    model = quiet(epochs=2).fit(sparse.eye(3))
    model.lr = 1e4
    before = pickle.dumps(model)
    with pytest.raises(FloatingPointError):
        getattr(model, method)(tastes(rng))
    assert pickle.dumps(model) == before


def test_only_a_fresh_start_takes_another_width():
    model, liked = quiet(epochs=1), sparse.eye(3)
    model.width = 2
    assert model.partial_fit(liked).user_vectors.shape == (3, 2)
    model.width = 5
    with pytest.raises(ValueError, match=r"width is 5, but .* of width 2; call fit"):
        model.partial_fit(liked)
    assert model.fit(liked).user_vectors.shape == (3, 5)


@pytest.mark.parametrize(
    ("interactions", "error", "words"),
    [
        (np.ones((2, 2)), TypeError, "sparse matrix of users by items, not .*ndarray"),
        (sparse.csr_array([[1j]]), TypeError, "must be real"),
        (sparse.csr_array((3, 4)), ValueError, "interactions is empty"),
        (sparse.csr_array([[1, 0], [0, -1]]), ValueError, r"interactions\[1, 1\] is -1"),
        (sparse.csr_array([[0, np.nan]]), ValueError, r"interactions\[0, 1\] is nan"),
    ],
)
def test_bad_interactions_are_named_and_change_nothing(interactions, error, words):
    model = quiet(epochs=1).fit(sparse.eye(3))
    before = pickle.dumps(model)
    for fit in model.fit, model.partial_fit:
        with pytest.raises(error, match=words):
            fit(interactions)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("option", [{"loss": "bpr"}, {"loss": lx.MSELoss()}, {"epochs": -1}])
def test_a_bad_option_is_refused_at_once(option):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(option))} must be"):
        Recommender(**option)


def test_a_pickle_of_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 2, of a later lossext"):
        quiet().__setstate__({"format_version": 2})
