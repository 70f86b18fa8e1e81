"""A CSV file gives the text that was saved in it, whichever of the usual encodings it has."""

import codecs
import csv
import io
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from workbench.records.csv_rows import _decode, parse_shape, read_table

# NUL is left out, because straight after UTF-16's BOM it spells UTF-32's.
WINDOWS_CHARACTERS = bytes(range(1, 256)).decode("cp1252", errors="ignore")
UNICODE_CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\ufeff")


def decoded(data):
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        return _decode(Path(file.name), None)


SAVERS = {
    "UTF-8": lambda text: text.encode(),
    "UTF-8 with a BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
}
UNICODE = [name for name in SAVERS if name.startswith("UTF")]
# The longer padding puts the text past the start of the file, where a detector would take its sample.
PADDING = st.sampled_from(["", "op,case\n", "op,case\n" + "lcm,plain\n" * 1000])


@pytest.mark.parametrize("encoding", SAVERS)
@pytest.mark.parametrize("template", ["{}", "op\n{}", "op,case\r\nlcm,4{}6\r\n", "# coding: latin-1\nop\n{}"])
def test_any_single_character_survives(template, encoding):
    texts = [template.format(character) for character in WINDOWS_CHARACTERS]
    assert [decoded(SAVERS[encoding](text)) for text in texts] == texts


@settings(max_examples=500)
@given(PADDING, st.text(UNICODE_CHARACTERS, min_size=1), st.sampled_from(UNICODE))
def test_any_unicode_text_survives(padding, text, encoding):
    assert decoded(SAVERS[encoding](padding + text)) == padding + text


@settings(max_examples=500)
@given(PADDING, st.text(WINDOWS_CHARACTERS, min_size=1))
def test_any_windows_text_survives_unless_its_bytes_are_unicode_too(padding, text):
    data = (padding + text).encode("cp1252")
    assume(not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)))
    assume(data.isascii() or data.decode(errors="ignore").encode() != data)
    assert decoded(data) == padding + text


def test_a_note_in_another_encoding_does_not_refuse_the_file(tmp_path):
    (tmp_path / "t.csv").write_bytes("op,note\nlcm,très bien\n".encode("mac_roman"))
    assert read_table(tmp_path / "t.csv", ["op"], ["op"], {}).rows == [(2, {"op": "lcm"})]


def cases_in(folder, content, encoding=None):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(folder / "t.csv", ["op", "case"], ["op", "case"], {}, encoding)
    return [(line, row["case"]) for line, row in table.rows]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("大矩阵", "gbk"), ("沐曦 C500", "gbk"), ("f16 大", "gbk"), ("行列", "shift_jis"), ("행렬", "euc_kr")]
    + [("矩陣乘法", "big5"), ("малый", "cp1251"), ("batch大", "gbk")],
)
def test_another_encoding_is_read_when_stated_and_named_when_guessed(name, encoding, tmp_path, capsys):
    content = f"op,case\nlcm,{name}\n".encode(encoding)
    assert cases_in(tmp_path, content, encoding) == [(2, name)]
    assert f"was read as {encoding}" in capsys.readouterr().err
    cases_in(tmp_path, content)
    assert "--encoding" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "nonsense"])
def test_a_stated_encoding_that_does_not_fit_is_refused(encoding, tmp_path):
    with pytest.raises(ValueError, match=f"cannot be read as {encoding}"):
        cases_in(tmp_path, "op,case\nlcm,größe\n".encode("cp1252"), encoding)


@pytest.mark.parametrize("name", ["größe", "ação", "4\xd76 \u2013 5 µs", "“wide”", "très\tgrand", "±½ ulp"])
def test_western_names_read_from_windows_1252(name, tmp_path, capsys):
    assert cases_in(tmp_path, f"op,case\nlcm,{name}\n") == [(2, name)]
    assert not capsys.readouterr().err
    assert cases_in(tmp_path, f"op,case\nlcm,{name}\n".encode("cp1252")) == [(2, name)]
    assert "was read as windows-1252" in capsys.readouterr().err


def test_a_hash_starts_a_comment_only_where_it_cannot_start_a_name(tmp_path):
    assert cases_in(tmp_path, "case,op\n#1 small,lcm\n# a note\n# padded,\n") == [(2, "#1 small")]
    assert cases_in(tmp_path, "op,case\n#lcm,old\n# a, b, c\nlcm,#1\n") == [(4, "#1")]


@pytest.mark.parametrize(
    "rest",
    ['lcm,b,"open\nlcm,c,x\n', 'lcm,b,"open', 'lcm,b,"open\nlcm\n', 'lcm,b,"open\nlcm,c,"x"\nlcm,d,x\n']
    + ['lcm,"b,x\nlcm,"c",x\n', 'lcm,b,"\nlcm,c,"\n'],
)
def test_an_unclosed_quote_is_named_where_it_opens(rest, tmp_path):
    with pytest.raises(ValueError, match="line 3: a quote is not closed"):
        cases_in(tmp_path, "op,case,note\nlcm,a,x\n" + rest)


def test_cells_may_span_lines(tmp_path):
    text = 'op,"my\nnote",case\nlcm,"one, and\ntwo",a\nlcm,,"b" '
    assert cases_in(tmp_path, text) == [(3, "a"), (5, "b")]


@given(st.lists(st.text('ab#,;"| 大', min_size=1).map(str.strip).filter(bool)), st.sampled_from(",;\t|"))
def test_any_name_that_a_spreadsheet_saves_reads_back(tmp_path_factory, names, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(
        [["case", "op"], *([x, "f"] for x in names)]
    )
    assert cases_in(tmp_path_factory.mktemp("names"), text.getvalue()) == list(enumerate(names, 2))


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=4).map(tuple))
def test_a_shape_in_any_notation(shape):
    joined = [mark.join(map(str, shape)) for mark in ("x", " X ", "\xd7", "*")]
    for text in (*joined, str(shape), str(list(shape)), f"torch.Size({list(shape)})"):
        assert parse_shape(text) == shape


@pytest.mark.parametrize("text", ["4,096", "(4,096)", "64 64", "64²", "(64", "()", "0x4", "1.6E+07"])
def test_a_doubtful_shape_is_refused(text):
    with pytest.raises(ValueError, match="a shape is positive whole numbers"):
        parse_shape(text)
