import pytest

from pathmlm.evaluation.faults import is_complete, is_exact, repeats

SOURCE = "name[The Eagle], area[city centre], price[£20.50], family[yes]"
REFERENCES = [
    "The Eagle, in the city centre, costs £20.50.",
    "At £20.50, The Eagle is downtown.",
    "The Eagle: city centre.",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the eagle is in the City Centre, for £20.50", True),
        ("The Eagle is in the city, for £20.50.", False),
        ("The Eagle is in the city centre, for £20.05.", False),
        ("The Eagles is in the city centre, for £20.50.", False),
    ],
)
def test_a_complete_text_holds_what_most_references_copy(text, expected):
    assert is_complete(text, REFERENCES, SOURCE) == expected


def test_scripts_without_spaces():
    assert is_complete("周一图书馆不开", ["图书馆周一闭馆"], "图书馆。周一") and not is_complete(
        "图书馆不开", ["图书馆周一闭馆"], "图书馆。周一"
    )
    assert repeats("图书馆在图书馆", ["图书馆"], "")


def test_repeats_count_only_beyond_the_references():
    assert repeats("It is is cheap.", REFERENCES, "") and repeats("in the city, in the city", REFERENCES, "")
    assert not repeats("Walla Walla is a city, a city.", ["Walla Walla"], "")


def test_exact_match_keeps_case_and_punctuation():
    assert [is_exact(text, ["A b.", "C"], "") for text in ("A b. ", "a b.", "A b", "C")] == [True, False, False, True]
