"""Tables as spreadsheets and GIS programs save them."""

import datetime

import numpy as np
import openpyxl
import pytest

import sdrsic
from sdrsic.results.reading import read_records
from sdrsic.runtime.errors import SdrsicError
from tests.results.samples import ROWS, UNPLACED

GERMAN = """sep=;
Captions of June

Image;x;y;width;height;Date;score;label;Caption ;confidence;tags;topic;words;owner;
'=città/a.tif;1.024;0;224,00;224;25.06.2020;-0,25;WAHR;"A café, ""open""; beside a road.";87,5%;\
"trees 0.98; bare ground 0.70";3;cars road;-5;
;;;;
b.png;NA;NA;NA;NA;04.05.2016;;FALSCH
"""


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_table_that_a_spreadsheet_saved(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(GERMAN, encoding, newline="\r\n")
    assert sdrsic.read(tmp_path / "a.csv") == UNPLACED


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("captions")
    sheet.append(["image", "date", "label", "topic", "cost"])
    sheet.append([7, datetime.datetime(2020, 6, 1), True, 3.0, 1.5])
    book.save(tmp_path / "a.xlsx")
    assert sdrsic.read(tmp_path / "a.xlsx") == [
        {"image": "7", "date": "2020-06-01", "label": True, "topic": 3, "cost": 1.5}
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.shp", "a.parquet", None])
def test_a_layer_in_another_crs(tmp_path, name):
    source = frame = sdrsic.to_geodataframe([ROWS[0] | {"probability": 0.5}]).drop(columns="words").to_crs(32611)
    if name:
        (frame.to_parquet if name == "a.parquet" else frame.to_file)(source := tmp_path / name)
    (row,) = sdrsic.read(source)
    assert np.min(row.pop("geometry")["coordinates"][0], 0) == pytest.approx([-117.7, 34.1], abs=1e-7)
    assert row | {"words": ["cars", "road"]} == UNPLACED[0] | {"probability": 0.5}


@pytest.mark.parametrize(
    ("dates", "read"),
    [
        (["6/25/2020", "5/4/16"], ["2020-06-25", "2016-05-04"]),
        (["25/06/2020", "5/4/2016"], ["2020-06-25", "2016-04-05"]),
        (["44007", "25-Jun-20"], ["2020-06-25", "2020-06-25"]),
        (["2020/6/1", "2020", "5/4/2016"], ["2020-06-01", "2020", "5/4/2016"]),
    ],
)
def test_the_order_of_day_and_month_is_never_guessed(capsys, dates, read):
    assert [row["date"] for row in sdrsic.read([{"date": date} for date in dates])] == read
    assert ("cannot be told apart" in capsys.readouterr().err) == ("5/4/2016" in read)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,score\na,good", "line 2 has 'good' under `score`, and it should be a number"),
        ("image,x,y,width,height\na,2.000,0,1,1", "thousands or decimals"),
        ("image,x,y,width,height\na,2,0,1", "all of its tile's"),
        ("image,caption\na,one, two", "beyond the header"),
        ("image,caption,caption\na,b,c", "two columns named 'caption'"),
        ("image,geometry\na,POINT (434000 3774000)", "in degrees"),
        ("a.png\ta road", "no header"),
        ("[1]", "row 1 has no named columns"),
        ("PAR1", "cannot be read"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(SdrsicError, match=message):
        sdrsic.read(tmp_path / "a.txt")


def test_columns_of_other_tables_keep_their_own_meaning():
    assert sdrsic.read([{"image_id": 7, "file_name": "a", "X": 1.5}]) == [{"image_id": 7, "image": "a", "X": 1.5}]
    assert read_records([{"label": "Zone A", "width": 3.5}]) == [{"label": "Zone A", "width": 3.5}]
