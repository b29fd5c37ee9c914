import io
import os

from hypothesis import given
from hypothesis import strategies as st

from beamcli.io.lines import _arrivals, count_lines, read_windows
from beamcli.text.tidying import MAX_LINE_CHARACTERS


class Trickle(io.BytesIO):
    def __init__(self, data, size):
        super().__init__(data)
        self.size = size

    def read1(self, _):
        return super().read1(self.size)


@given(
    st.lists(st.text("aé語😀 \r\f\x85\u2028", min_size=1)),
    st.sampled_from(["utf-8", "utf-16", "utf-32-be"]),
    st.sampled_from(["", "\n"]),
    st.integers(1, 9),
)
def test_lines_end_at_newline_alone_however_the_bytes_arrive(lines, encoding, last, size):
    data = ("\n".join(lines) + last * bool(lines)).encode(encoding)
    assert [line for some in _arrivals(Trickle(data, size), encoding) for line in some] == lines


def test_an_endless_line_is_not_kept():
    stream = io.BytesIO(b"a" * 30 * MAX_LINE_CHARACTERS + b"\nb\n")
    long, short = [line for some in _arrivals(stream, "utf-8") for line in some]
    assert MAX_LINE_CHARACTERS < len(long) < 3 * MAX_LINE_CHARACTERS
    assert short == "b"


def test_a_regular_file_has_fixed_windows(tmp_path):
    (tmp_path / "lines").write_text(("a" * 999 + "\n") * 250)
    with open(tmp_path / "lines", "rb") as stream:
        assert count_lines(stream, "utf-8") == 250
        assert [len(window) for window in read_windows(stream, "utf-8", 100)] == [100, 100, 50]


def test_a_pipe_gives_what_is_waiting():
    reader, writer = os.pipe()
    with open(reader, "rb") as stream, open(writer, "wb", buffering=0) as feed:
        feed.write(b"a\nb\nhalf \xc3")
        assert next(read_windows(stream, "utf-8", 100)) == ["a", "b"]


def test_a_window_from_a_pipe_spans_several_reads():
    class SmallReads(io.BufferedReader):
        def read1(self, _):
            return self.raw.read(4)

    reader, writer = os.pipe()
    with SmallReads(io.FileIO(reader)) as stream, open(writer, "wb", buffering=0) as feed:
        feed.write(b"a\n" * 9)
        assert next(read_windows(stream, "utf-8", 100)) == ["a"] * 9
