import csv
import io

from tilewright.report.summary import summary_csv


def test_text_stays_text_in_a_spreadsheet():
    row = {
        "job": "a",
        "reason": '=HYPERLINK("x")',
        "warnings": ["@sum", "b"],
        "swept": {"+key": "-1+1"},
        "height": 5,
    }
    assert list(csv.reader(io.StringIO(summary_csv([row])))) == [
        ["job", "'+key", "reason", "warnings", "height"],
        ["a", "'-1+1", '\'=HYPERLINK("x")', "'@sum; b", "5"],
    ]
