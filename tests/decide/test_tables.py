"""Files as spreadsheets and scripts save them."""

import csv

import pytest

from tinsmith.decide import tables
from tinsmith.errors import InputError

WANTED = {"text": ['Café, "now"', "two\nlines; 😀"], "kind": ["a", "b"]}
CLEAN = 'text,kind\n"Café, ""now""",a\n"two\nlines; 😀",b\n'


def saved(tmp_path, content, name="rows.csv"):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        'kind, text\na, "Café, ""now"""\nb, "two\nlines; 😀"\n',
        '\ufefftext,kind\r\n"Café, ""now""",a\r\n"two\nlines; 😀",b',
        'text,kind\r"Café, ""now""",a\r"two\nlines; 😀",b\r',
        'sep=;\ntext;kind\n"Café, ""now""";a\n"two\nlines; 😀";b\n',
        'kind\ttext\na\t"Café, ""now"""\nb\t"two\nlines; 😀"\n',
        'Our mail,,\n,,\n Text , kind ,\n"Café, ""now""",a,\n\n,,\n"two\nlines; 😀",b,\n,,\n',
        '{"text": "Café, \\"now\\"", "kind": "a"}\r\n\n{"kind": "b", "text": "two\\nlines; 😀"}',
    ],
)
def test_each_form_reads_the_same(tmp_path, content):
    assert tables.read_table(saved(tmp_path, content)).columns == WANTED


def test_one_column_keeps_its_commas_and_json_keeps_its_line_separators(tmp_path):
    assert tables.read_table(saved(tmp_path, 'text\nyes, please\n"no; thanks"\n')).texts == [
        "yes, please",
        "no; thanks",
    ]
    rows = tables.read_table(saved(tmp_path, '{"text": "a\u2028b", "n": 1}\n{"text": "", "n": null}', "rows.jsonl"))
    assert rows.columns == {"text": ["a\u2028b", ""], "n": ["1", ""]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", 'no column is named "text"'),
        ("message,kind\nhello,a\n", 'no column is named "text"'),
        ("text,kind\n", "no rows"),
        ("text,Text\na,b\n", 'two columns are named "text"'),
        ("text,kind\nfine,a\nyes, please,b\n", "line 3 has a cell in column 3"),
        ("text,kind,\nfine,a,\nyes, please,b\n", "line 3 has a cell in column 3"),
        ('text,kind\nfine,a\n"open,a\nmore,b\n', "line 3 has a stray or unclosed quote"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("text\nCafé".encode("cp1252"), "not UTF-8"),
        ('{"text": "a"}\n{"text": \n', "line 2 is not JSON"),
        ('{"text": "a \\ud83d"}', "line 1 has half of a surrogate pair"),
        ('{"text": "a"}\n{"body": "b"}\n', "line 2 is not an object with a string"),
    ],
)
def test_a_wrong_table_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        tables.read_table(saved(tmp_path, content))


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 20)
    with pytest.raises(InputError, match="past the limit"):
        tables.read_table(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"x": {"a": "one", "a": "two"}}', "'a' is a duplicate key"),
        ('{"x": ["a", ""]}', "empty option"),
        ('{"x": ["a", "b"],}', "not valid JSON"),
        ("[]", "at least one head"),
    ],
)
def test_a_wrong_tasks_file_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        tables.read_tasks(saved(tmp_path, content))


def test_no_written_cell_is_a_formula():
    formulas, others = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"], ["-5", "a=b", 'a",=1', ""]
    (row,) = csv.reader([tables.csv_line(formulas + others, ",")])
    assert row == [f"'{cell}" for cell in formulas] + others
