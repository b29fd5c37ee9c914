"""PO files as gettext allows them to be written."""

import pytest

from beamcli.io.documents.catalogue import Catalogue


@pytest.mark.parametrize(
    "message",
    ['msgid ""\n"a "\n"b"', 'msgid\n"a b"', 'msgid"a b"', 'msgid "a " "b"', 'msgid\t""\n  "a b"'],
)
@pytest.mark.parametrize("empty", ['msgstr ""', 'msgstr\n""'])
def test_a_string_may_be_laid_out_freely(decode, message, empty):
    done = decode(f"{message}\n{empty}\n", "--input-format", "po")
    assert done.out == f'#, fuzzy\n{message}\nmsgstr "a b"\n'


def test_columns_keep_their_gaps(decode):
    text = r"  a b    c d\n  b  a\n"
    done = decode(f'msgid "{text}"\nmsgstr ""\n', "--input-format", "po")
    assert done.out.endswith(f'msgstr "{text}"\n')


@pytest.mark.parametrize(
    "text", ["Could not open  the file", "Do  not go.", "I did not see  Tom.", "I have 3  dogs."]
)
def test_a_doubled_space_does_not_cut_a_sentence(text):
    assert Catalogue([f'msgid "{text}"', 'msgstr ""']).passages[0].text == text


def test_a_message_with_columns_has_its_exact_match(decode, tmp_path):
    (memory := tmp_path / "memory.po").write_text('msgid "a    b"\nmsgstr "c   d"\n')
    flags = "--input-format", "po", "--translation-memory", memory
    assert decode('msgid "a    b"\nmsgstr ""\n', *flags).out.endswith('msgstr "c   d"\n')
