from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from prcnn_jax.core.records import Example, Photo
from prcnn_jax.data.split import independent_groups, make_split


def example(label, digest, group=None):
    return Example(Photo(Path("a.jpg"), 1, 1, str(digest)), label, (None,), "train", group)


def test_links_chain_through_copies_and_groups():
    rows = [("a", "pond"), ("b", None), ("c", "pond"), ("c", "wood"), ("d", "wood"), ("pond", None)]
    assert independent_groups([example(0, *row) for row in rows]).tolist() == [0, 1, 0, 0, 0, 2]
    assert independent_groups([]).shape == (0,)


def test_a_quarter_of_each_class_by_seed():
    sizes = [1, 2, 3, 8, 100]
    examples = [example(c, (c, n)) for c, size in enumerate(sizes) for n in range(size)]
    split = make_split(examples, 0)
    assert Counter(e.label for e in split if e.split == "test") == {1: 1, 2: 1, 3: 2, 4: 25}
    assert split == make_split(examples, 0) != make_split(examples, 1)


@given(
    st.lists(
        st.builds(example, st.integers(0, 3), st.integers(0, 30), st.sampled_from([None, *"abcd"])),
        min_size=1,
    ),
    st.integers(0, 9),
)
def test_nothing_leaks_and_every_class_is_trained(examples, seed):
    split = make_split(examples, seed)
    train, test = ([e for e in split if e.split == side] for side in ("train", "test"))
    assert {e.label for e in train} == {e.label for e in examples}
    assert not {e.photo.digest for e in train} & {e.photo.digest for e in test}
    assert {e.group for e in train} & {e.group for e in test} <= {None}
