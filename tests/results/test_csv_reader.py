from datetime import date

import pytest

from tpuflow.core.errors import BadInput
from tpuflow.results.readers.csv_reader import read_sheet


def sheet(tmp_path, text, encoding="utf-8"):
    (tmp_path / "s.csv").write_bytes(text.encode(encoding))
    return read_sheet(tmp_path / "s.csv", "value")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "n,value\n0,1234.5\n1,7\n",
        "Débit, par nuit\r\n\r\nn; Value ;\r\n0;1.234,5;\r\n;;\r\n1;7;\r\nTotal;1241,5;",
        'sep=,\nn,value\n0,"1,234.5"\nn,value\n1, 7',
        "n\tvalue\r0\t1\xa0234,5\r1\t7,00",
        "value\n1234,5\n\n7",
        "value\n1.2345E+03\n+7",
    ],
)
def test_spreadsheet_habits_read_like_a_clean_file(tmp_path, text, encoding):
    assert sheet(tmp_path, text, encoding).numbers("value") == [1234.5, 7]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("n;value\n0;5\n1;1,234", "line 3: '1,234' could be 1234 or 1.234. Pass --decimal"),
        ("n;value\n0;1.234", "could be 1.234 or 1234"),
        ("n;value\n0;1,5\n1;2.5\n2;3.5", "line 2: '1,5' .* written differently"),
        ("n,value\n0,1,5", "line 2: there are more cells than columns"),
        ("n,value\n0,NaN", "line 2: 'NaN' .* not a finite number"),
        ("n,value\n0,1e999", "not a finite number"),
        ("value,value\n1,2", "two columns"),
        ("n,values\n0,1", "no column named 'value'. Did you mean 'values'"),
        ("n,value\n", "no rows"),
        ("", "no column"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        sheet(tmp_path, text).numbers("value")


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-03-14",
        "2026-03-14T23:30:00-08:00",
        "2026/3/14 0:00",
        "20260314",
        "14.03.2026",
        "14/03/26",
        "3/14/2026 1:05:00 PM",
        "14-Mar-26",
        "Saturday, March 14th, 2026",
        "46095",
    ],
)
def test_dates_in_other_spellings(tmp_path, spelling):
    [moment] = sheet(tmp_path, f"date;value\n{spelling};1").moments("date")
    assert moment.date() == date(2026, 3, 14)


def test_day_and_month_are_never_guessed(tmp_path):
    unclear = sheet(tmp_path, "date,value\n01/02/2026,1")
    with pytest.raises(BadInput, match=r"could be 2026-02-01 or 2026-01-02\. Pass --dates"):
        unclear.moments("date")
    assert unclear.moments("date", "mdy")[0].month == 1
    assert sheet(tmp_path, "date,value\n01/02/2026,1\n13/02/2026,1").moments("date")[0].month == 2
