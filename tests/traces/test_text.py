import numpy as np
import pytest

from evelab import InputError, open_dataset
from evelab.traces.formats.byte_text import parse_bytes

MATRIX = [[0.5, -1.25, 3], [2, 0.125, -4.5]]


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "traces.csv").write_bytes(text.encode(encoding))
    return np.asarray(open_dataset(tmp_path / "traces.csv").profiling.traces).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1.25,3\n2,0.125,-4.5",
        "0,5;-1,25;3\r\n2;0,125;-4,5\r\n;;\r\n",
        "Capture of Monday\n\na\tb\tc\n0.5\t-1.25\t3\n\n2\t0.125\t-4.5\n",
        "# comment\n  5E-1  −1.25  +3\n  2  .125  -4.5\n",
        '"0,5","-1,25","3"\n"2","0,125","-4,5"\n',
        ",0,1,2\n0,0.5,-1.25,3\n1,2,0.125,-4.5\n",
        "0.5,-1.25,3,\n2,0.125,-4.5,\n",
        "Time,trace 1,trace 2\n0,0.5,2\n1e-9,-1.25,0.125\n2e-9,3,-4.5\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == MATRIX


def test_a_column_of_words_is_left_out_and_time_may_come_last(tmp_path):
    assert read(tmp_path, "Ampl,Remark,Time\n" + "".join(f"{n * n}.5,fine,{n}e-9\n" for n in range(6))) == [
        [0.5, 1.5, 4.5, 9.5, 16.5, 25.5]
    ]


def test_one_column_with_decimal_commas_is_one_trace(tmp_path):
    assert read(tmp_path, "Ampl\n0,5\n0,025\n-1,5\n") == [[0.5, 0.025, -1.5]]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("1,2,3\n4,5\n6,7,8", "line 2 .* has 2 values"),
        ("1,2,3\n4,oops,6\n7,8,9", "line 2 .* 'oops'"),
        ("1,2,3\n4,,6\n7,8,9", "line 2"),
        ("1,oops,3\n4,5,6\n7,8,9", "line 1 .* 'oops'"),
        (",7,3\n4,5,6\n7,8,9", "line 1"),
        ("#DIV/0!,2,3\n4,5,6\n7,8,9", "line 1 .* '#DIV/0!'"),
        ("Time,Ampl\nn/a,5\n1,6\n2,7.5", "line 2 .* 'n/a'"),
        ("5,5\n3,25\n4,5", "decimal comma"),
        ("1,234;567\n89;2,345", "thousands"),
        ("Time,CH1,CH2\n0,1,2\n1,3,4\n2,5,6", "--variable"),
        ("Time,Channel A,Channel B\n(ms),(V),(V)\n0,1,2\n1,3,4\n2,5,6", "--variable"),
        ("pt,s0\nnone,1\n" + "00ff00ff00ff00ff,2\n" * 3, "line 2 .* 'none'"),
        ("\n", "no rows of numbers"),
    ],
)
def test_a_flawed_or_ambiguous_table_names_the_cause(tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "000aff10\n12345678",
        "Plaintext\n0x000AFF10\n\n0x12345678\n",
        "00 0a ff 10\n12 34 56 78",
        "b0;b1;b2;b3\n0;10;255;16\n18;52;86;120",
        "[0x0, 0xa, 0xff, 0x10]\n[0x12, 0x34, 0x56, 0x78]",
        "0.0e+00 1.0e+01 2.55e+02 1.6e+01\n18.0 52.0 86.0 120.0",
    ],
)
def test_bytes_read_the_same_as_hex_or_decimal(text):
    assert parse_bytes(text.splitlines(), "the file").tolist() == [[0, 10, 255, 16], [0x12, 0x34, 0x56, 0x78]]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("10 20\n30 40", "hex or decimal"),
        ("1 2\n3 256", "line 2 .* '256'"),
        ("00aabbccdd11\n00aabbccdd", "line 2"),
        ("00aabbccdd112233 (retry)\n00aabbccdd112233", "line 1"),
        ("00aabbccdd1\n00aabbccdd11", "line 1"),
    ],
)
def test_flawed_or_ambiguous_bytes_name_the_cause(text, reason):
    with pytest.raises(InputError, match=reason):
        parse_bytes(text.splitlines(), "the file")


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("5,5\n3,25\n4,5", {"decimal": ","}, [[5.5, 3.25, 4.5]]),
        ("5,5\n3,25\n4,5", {"separator": ","}, [[5, 5], [3, 25], [4, 5]]),
        ("1,234;567\n89;2,345", {"decimal": ","}, [[1.234, 567], [89, 2.345]]),
        ("1,234;567\n89;2,345.5", {"decimal": "."}, [[1234, 567], [89, 2345.5]]),
        ("1.234,5 7\n8 0,25", {"decimal": ",", "separator": "space"}, [[1234.5, 7], [8, 0.25]]),
    ],
)
def test_an_option_settles_the_marks(tmp_path, text, options, values):
    (tmp_path / "traces.csv").write_text(text)
    assert np.asarray(open_dataset(tmp_path / "traces.csv", **options).profiling.traces).tolist() == values


def test_a_decimal_mark_other_than_the_given_one_is_refused(tmp_path):
    (tmp_path / "traces.csv").write_text("1,5;2\n3;4,25")
    with pytest.raises(InputError, match="line 1"):
        open_dataset(tmp_path / "traces.csv", decimal=".")
