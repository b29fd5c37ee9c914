"""A translator that changes only the case shows what is read as text."""

import pytest

from beamcli.text.masking import mask


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "a {n, plural, offset:1 =0 {b} one {# c} other {# d {m, number}}} e",
            "A {n, plural, offset:1 =0 {B} one {# C} other {# D {m, number}}} E",
        ),
        (
            "{g, select, x {{n, selectordinal, one {#st a} other {#th b}}} other {c #}}",
            "{g, select, x {{n, selectordinal, one {#ST A} other {#TH B}}} other {C #}}",
        ),
        (
            "{n, plural, other {it''s '{a}' ''{b}'' '#' c}}",
            "{n, plural, other {IT''S '{a}' ''{b}'' '#' C}}",
        ),
        ("a dog{n, plural, one {} other {s}}", "A {n, plural, one {DOG} other {DOGS}}"),
        ("a `{n, plural, other {b}}`", "A `{n, plural, other {b}}`"),
        ("a {n, plural, other b}", "A {n, plural, other b}"),
    ],
)
def test_each_branch_is_text_and_the_rest_stays(message, expected):
    masked = mask(message)
    assert masked.restored(masked.text.upper()) == expected


def test_a_new_apostrophe_quotes_nothing():
    masked = mask("{n, plural, other {the {name} is here}}")
    french = masked.text.replace("the ", "l'").replace("is here", "n'est pas là")
    assert masked.restored(french) == "{n, plural, other {l''{name} n'est pas là}}"


def test_the_count_survives_a_number_that_is_spelt_out():
    masked = mask("{n, plural, one {# dog}}")
    assert masked.restored(masked.text.replace("1 dog", "1 Hund")) == "{n, plural, one {# Hund}}"
    assert masked.restored(masked.text.replace("1 dog", "ein Hund")) == "{n, plural, one {# dog}}"


def test_a_plain_line_keeps_its_tree(decode):
    line = "a {n, plural, one {b # c} other {d}} b\n"
    assert decode(line, "--protect").out == line


def test_an_unclosed_plural_is_copied_or_refused(decode):
    line = "{n, plural, one {a dog} other {dogs}"
    assert decode(f"{line}\n", model="sample:en-de").out == f"{line}\n"
    done = decode(f'{{\n"a": "{line}"}}', "--input-format", "json")
    assert (done.code, done.out) == (2, "")
    assert "line 2: has a plural" in done.err
