import pytest

from sdrsic.formats.things import THINGS, most_specific, named_in, read_marks, tag_called, with_implied


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("Homes with pools beside a car park.", ["houses", "swimming pool", "parking lot"]),
        ("a dirt road, a few trees and two roads", ["dirt road", "few trees", "road"]),
        ("white-roofed warehouses with no cars", ["white roofs", "large buildings"]),
        ("a dog runs", []),
    ],
)
def test_a_text_names_things_by_their_longest_phrases(text, tags):
    assert named_in(text) == tags


def test_a_users_own_tags_are_named_by_their_words():
    assert named_in("a wind turbine by a dirt road", ["wind turbines", "road"]) == ["wind turbines"]
    assert tag_called("Car parks") == "parking lot"
    assert tag_called("houses with pools") is None


def test_implications_go_through_several_steps():
    assert with_implied(["waves"]) == {"waves", "sea", "water"}
    assert most_specific(["water", "road", "waves"]) == ["road", "waves"]
    assert read_marks(["houses", "high-rises?", "pond?"]) == ({"houses", "buildings"}, {"high-rises", "pond", "water"})


def test_every_word_of_the_list_names_its_own_thing():
    for thing in THINGS.values():
        assert {tag_called(words) for words in (thing.name, *thing.words)} == {thing.name}
        assert thing.implies in ("", *THINGS)
