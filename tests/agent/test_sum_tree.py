import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from agent.learning.sum_tree import SumTree


def test_fractions_fall_in_the_hand_worked_stretches():
    tree = SumTree(2000)
    tree.set(np.array([3, 40, 1500, 1999]), np.array([1.0, 2.0, 4.0, 1.0]))
    assert tree.total == 8
    assert tree.find(np.array([0, 0.99, 1, 2.99, 3, 6.99, 7, 8]) / 8).tolist() == [3, 3, 40, 40, 1500, 1500, 1999, 1999]
    tree.set(np.array([40]), 0.0)
    assert tree.total == 6
    assert tree.find(np.array([0.5, 1.5]) / 6).tolist() == [3, 1500]


def test_a_huge_weight_leaves_no_trace():
    tree = SumTree(100)
    tree.set(np.array([0, 50]), np.array([1e-3, 1e30]))
    tree.set(np.array([50]), 0.0)
    assert tree.total == 1e-3


@given(st.sampled_from([1, 31, 32, 33, 1024, 1025]), st.data())
def test_it_agrees_with_a_running_sum(size, data):
    tree, weights = SumTree(size), np.zeros(size)
    for index, weight in data.draw(st.lists(st.tuples(st.integers(0, size - 1), st.integers(0, 9)), min_size=1)):
        tree.set(np.array([index]), float(weight))
        weights[index] = weight
    assert tree.total == weights.sum()
    if tree.total:
        points = np.arange(tree.total) + 0.5
        assert tree.find(points / tree.total).tolist() == np.searchsorted(weights.cumsum(), points).tolist()


@given(st.lists(st.sampled_from([0.0, 1e-20, 0.1, 1 / 3, 1e12]), min_size=1, max_size=80), st.floats(0, 1))
def test_rounding_never_finds_an_empty_slot(weights, fraction):
    tree = SumTree(len(weights))
    tree.set(np.arange(len(weights)), np.array(weights))
    if tree.total:
        assert (tree.weights[tree.find(np.array([0.0, fraction, 1.0]))] > 0).all()
