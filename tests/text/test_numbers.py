import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamcli.text.numbers import lost_numbers


def lost(source, output, languages=("en", "de")):
    return [number.text for number in lost_numbers(source, output, languages)]


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("3.5 billion", "3,5 Milliarden"),
        ("3.5 billion", "3.5 Mrd."),
        ("$3.6bn", "3,6 Milliarden Dollar"),
        ("1.2 million", "1.200.000"),
        ("3.50 dollars", "3,5 Dollar"),
        ("350,000", "350 000"),
        ("at 3 pm", "um 15 Uhr"),
        ("at 3 p.m.", "um 3 Uhr"),
        ("at 7:30 pm", "um 19.30 Uhr"),
        ("by 9:00", "bis neun Uhr"),
        ("3 cats", "drei Katzen"),
        ("a 2-year-old", "ein Zweijähriger"),
        ("the 1st time", "das erste Mal"),
        ("100 men", "hundert Mann"),
        ("the 1990s", "die 90er Jahre"),
        ("1950-53", "von 1950 bis 1953"),
        ("2020-03-12", "12.03.2020"),
        ("version 2.10.3", "Version 2.10.3"),
        ("three cats", "3 Katzen"),
        ("It is -5 today", "Es sind minus 5"),
        ("It is -5 today", "Es sind \u20135"),
        ("It is -5 today", "Es sind minus fünf"),
        ("they won 5 -3", "sie gewannen 5:3"),
        ("5 million", "5 Mill. Leute"),
        ("5 to 10 million", "5 Millionen bis 10 Millionen"),
        ("open 24/7", "rund um die Uhr geöffnet"),
    ],
)
def test_a_number_may_be_written_in_the_targets_way(source, output):
    assert lost(source, output) == []


@pytest.mark.parametrize(
    ("source", "output", "number"),
    [
        ("1,050.75", "050.75", "1,050.75"),
        ("12,005.50", "12.005.50", "12,005.50"),
        ("3.5 billion", "drei.5 Milliarden", "3.5"),
        ("3.5 billion", "35 Milliarden", "3.5"),
        ("3.5 billion", "3,5 Billionen", "3.5"),
        ("3.5 billion", "3,5 Millionen", "3.5"),
        ("1,500", "1,5", "1,500"),
        ("at 3 am", "um 15 Uhr", "3"),
        ("3 cats", "15 Katzen", "3"),
        ("3 cats", "vier Katzen", "3"),
        ("3 cats", "dreizehn Katzen", "3"),
        ("5 or 5", "5", "5"),
        ("It is -5 today", "Es sind 5", "5"),
        ("It is -5 today", "Es sind fünf", "5"),
        ("5 million people", "5 Menschen", "5"),
        ("open 24/7 in room 24", "in Raum 247 geöffnet", "24 7 24"),
        ("Room 1", "Raum 2 ist eine", "1"),
        ("Look at 8", "Achtung bei 9", "8"),
        ("version 2.10.3", "Version 2.10", "2.10.3"),
    ],
)
def test_a_lost_or_changed_number_is_found(source, output, number):
    assert " ".join(lost(source, output)) == number


def test_other_languages():
    assert lost("at 3:30 pm, 2,500 people", "à 15h30, 2\u202f500 personnes", ("en", "fr")) == []
    assert lost("我有3万元", "I have 30,000 yuan", ("zh", "en")) == []
    assert lost("我有347本书", "I have 70,000 books", ("zh", "en")) == ["347"]
    assert lost("12 cats", "\u0661\u0662", ("en", "ar")) == []
    assert lost("3 of 40", "kolme", (None, None)) == ["40"]


@given(st.integers(0, 10**11), st.integers(0, 10**11))
def test_amounts_agree_only_if_they_are_equal(cents, other):
    def german(value):
        return f"{value / 100:,.2f}".translate(str.maketrans(",.", ".,"))

    source = f"{cents / 100:,.2f}"
    assert lost(source, german(cents)) == []
    assert lost(source, german(other)) == [source] * (other != cents)


@given(st.text("0123456789.,:h- pm\u0663", max_size=40))
def test_a_text_has_its_own_numbers(text):
    assert lost(text, text, ("en", "en")) == []
