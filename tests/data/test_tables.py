import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading_support import rows_of, said

from dialoflow.data.options import DialogueError, ReadOptions
from dialoflow.data.ratings import rating_of

TURNS = ["user,a", "bot,b", "user,c", "bot,d"]
WHOLE = "a|>b|c|>d"


def timed(times, order=range(4), column="timestamp", name="1"):
    rows = "".join(f'{name},"{times[index]}",{TURNS[index]}\n' for index in order)
    return f"id,{column},speaker,text\n{rows}"


def minutes(form, start=datetime(2024, 3, 14, 12, 58)):
    return [
        form(start + timedelta(minutes=step)) if callable(form) else f"{start + timedelta(minutes=step):{form}}"
        for step in range(4)
    ]


FORMS = [
    *("%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M", "%d.%m.%y %H:%M:%S", "%Y/%m/%d %H:%M"),
    *("%B %d, %Y at %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT", "%d-%b-%Y %H:%M", "%d. März %Y, %H:%M Uhr"),
    *("%d de marzo de %Y %H:%M", "%Y年%m月%d日 %H:%M", "%d.%m.%Y %H.%M", "%Y%m%d%H%M%S", "%m/%d/%y, %I:%M\u202f%p"),
    "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
    lambda at: (at - datetime(1970, 1, 1)).total_seconds(),
    lambda at: int((at - datetime(1970, 1, 1)).total_seconds() * 1000),
    lambda at: str((at - datetime(1899, 12, 30)) / timedelta(days=1)).replace(".", ","),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
def test_dates_of_any_form_order_the_rows(write, form, order):
    path = write("a.csv", timed(minutes(form), order))
    assert said(path) == [WHOLE] and rows_of(path)[0]["started_at"].startswith("2024-03-14T12:58:00")


@given(st.permutations(range(8)), st.sampled_from(["when", "Sent (UTC)", "time", "createdAt"]))
def test_any_order_of_interleaved_rows(tmp_path_factory, order, column):
    path = tmp_path_factory.getbasetemp() / "shuffled.csv"
    rows = [f"{n // 4},3/14/2024 {9 + n % 4}:00,{TURNS[n % 4]}\n" for n in order]
    path.write_text(f"id,{column},speaker,text\n" + "".join(rows), "utf-8")
    assert said(path) == [WHOLE, WHOLE]


TIED = ["2024-03-14 09:00"] * 2 + ["2024-03-14 09:01"] * 2
CLOCKS_BACK = [f"2024-10-27 {at}" for at in ("02:58", "02:59", "02:00", "02:01")]
NEW_MONTH = ["01/02/2024 23:58", "01/02/2024 23:59", "02/01/2024 00:00", "02/01/2024 00:01"]


@pytest.mark.parametrize(
    ("times", "order", "column"),
    [
        (TIED, (3, 2, 1, 0), "timestamp"),
        (TIED, (2, 3, 0, 1), "timestamp"),
        (TIED, (1, 3, 0, 2), "timestamp"),
        (CLOCKS_BACK, (0, 1, 2, 3), "timestamp"),
        (CLOCKS_BACK, (3, 2, 1, 0), "timestamp"),
        ([f"{at}+0{zone}:00" for at, zone in zip(CLOCKS_BACK, "2211", strict=True)], (2, 0, 3, 1), "timestamp"),
        ([f"{at} {zone}" for at, zone in zip(CLOCKS_BACK, ["EDT"] * 2 + ["EST"] * 2, strict=True)], (2, 0, 3, 1), "ts"),
        ([f"2024-11-03 01:{at}" for at in (50, 55, 30, 31)], (0, 1, 2, 3), "timestamp"),
        (["09:00", "09:01", "09:02", "09:03"], (3, 2, 1, 0), "Zeit"),
        ([1710406800 + step for step in range(4)], (3, 2, 1, 0), "when"),
        ([1710406800 + step for step in (3, 2, 1, 0)], (0, 1, 2, 3), "phone"),
        ([1, 2, 3, 4], (3, 2, 1, 0), "index"),
        (["23:58", "23:59", "00:00", "00:01"], (0, 1, 2, 3), "time"),
        (["11:58 PM", "11:59 PM", "12:00 AM", "12:01 AM"], (3, 2, 1, 0), "time"),
        (["4,2", "0,8", "3,1", "0,6"], (0, 1, 2, 3), "time"),
        (["4.2s", "800ms", "3.1s", "600ms"], (0, 1, 2, 3), "time"),
        (["00:00:04", "00:00:01", "00:00:03", "00:00:02"], (0, 1, 2, 3), "time"),
        (["", 900, "", 300], (0, 1, 2, 3), "time"),
        ([0, 2, 9, 11], (3, 2, 1, 0), "timestamp"),
        ([1, 1, 2, 2], (3, 2, 1, 0), "turn"),
        ([7, 8, 9, 10], (3, 2, 1, 0), "message_id"),
        (["2024-03-14"] * 4, (0, 1, 2, 3), "date"),
        (minutes("%d/%m/%Y %H:%M", datetime(2024, 2, 1)), (3, 2, 1, 0), "timestamp"),
    ],
)
def test_ties_clock_changes_and_durations(write, times, order, column):
    assert said(write("a.csv", timed(times, order, column))) == [WHOLE]


@pytest.mark.parametrize(
    ("times", "order", "column", "flag", "options"),
    [
        (NEW_MONTH, (0, 1, 2, 3), "timestamp", "--date-order", {"date_order": "mdy"}),
        ([9, 7, 2, 1], (0, 1, 2, 3), "time", "--row-order", {"row_order": "oldest-first"}),
        ([0, 2, 9, 11], (3, 2, 1, 0), "time", "--order-column", {"order_column": "time"}),
        ([0, 2, 9, 11], (2, 0, 3, 1), "time", "--order-column", {"order_column": "time"}),
        (TIED[:1] * 4, (3, 2, 1, 0), "timestamp", "--row-order", {"row_order": "newest-first"}),
        (["3 days ago"] * 4, (3, 2, 1, 0), "sent", "--row-order", {"row_order": "newest-first"}),
    ],
)
def test_an_order_that_the_file_leaves_open_is_asked_for(write, times, order, column, flag, options):
    path = write("a.csv", timed(times, order, column))
    with pytest.raises(DialogueError, match=f"a.csv, line 2: .*{flag}"):
        said(path)
    assert said(path, **options) == [WHOLE]


def test_other_conversations_tell_which_way_time_runs_and_how_dates_are_written(write):
    later = timed(minutes("%d/%m/%Y %H:%M"), (3, 2, 1, 0), name="2").partition("\n")[2]
    path = write("a.csv", timed(["01/02/2024 09:00"] * 4, (3, 2, 1, 0)) + later)
    assert said(path) == [WHOLE, WHOLE] and rows_of(path)[0]["started_at"] == "2024-02-01T09:00:00"
    assert "started_at" not in rows_of(write("b.csv", timed(["01/02/2024 09:00"] * 4)))[0]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("id,date,time,role,text\n1,15.3.2024,00:01,bot,b\n1,14.3.2024,23:59,user,a", ["a|>b"]),
        ("chat_id,id,ts,role,text\n1,8,9:00,bot,b\n1,7,9:00,user,a\n1,9,9:01,user,c", ["a|>b|c"]),
        ("id,model,turn,role,text\n1,x,1,user,a\n1,y,1,user,a\n1,x,2,bot,b\n1,y,2,bot,c", ["a|>b", "a|>c"]),
        ("id,model,role,text\n1,x,user,a\n1,x,bot,b\n1,y,user,c\n1,y,bot,d", [WHOLE]),
        ("id,system,role,text\n1,,user,a\n1,old,bot,b", ["a|>b"]),
        ("id,who,text\n1,Bot,a\n1,Visitor,b\n1,Bot,", [">a|b|>"]),
        ("id,sender,sender_type,body\n1,Pip,bot,a\n1,Ann,customer,b", [">a|b"]),
        ("id,inbound,text\n1,False,a\n1,True,b", [">a|b"]),
        ("id,direction,text\n1,outbound,a\n1,inbound,b", [">a|b"]),
        ("id,role,text,tool_calls\n1,user,a,\n1,bot,,hours()\n1,user,b,", ["a b"]),
        ("id,role,text\n1,user,a\n1,bot,    return 1", ["a|>    return 1"]),
        ("id,role,content,response\n1,user,a,b\n1,user,c,d\nTotal,,,", [WHOLE]),
        ("id,system,role,text\n1,Old,user,a\n1,old,bot,b", ["a|>b"]),
        ("question,answer\na,b\na,", ["a|>b", "a|>"]),
        ("session,user,bot,Question,Answer\n1,ann,pip,a,b\n1,ann,pip,a,\n1,ann,pip,a,b", ["a|>b|a|>|a|>b"]),
        ("id,time,user,bot\n1,9:01,c,d\n1,9:00,a,b", [WHOLE]),
        ("id,system,prompt,response\n1,old,a,b\n1,new,a,c\n1,old,c,d", [WHOLE, "a|>c"]),
        ("id,input,context,actual_output,expected_output\n1,a,A page.,b,x", ["a|>b"]),
        ("id,message,response\n1,,hello\n1,a,b", [">hello|a|>b"]),
        ("id,messages\n1,\"[{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': None}]\"", ["a|>"]),
        ('id,messages\n1,"[""a"", ""b""]"', ["a|>b"]),
        ('id\trole\ttext\n1\tuser\t"a" b\n1\tbot\t"c"', ['"a" b|>"c"']),
        ('id\trole\ttext\n1\tuser\t"a\nb ""c"""\n1\tbot\t"d\te"', ['a\nb "c"|>d\te']),
        ('id\ttext\trole\n1\t"a\tuser\n1\tb"\tbot', ['"a|>b"']),
    ],
)
def test_tables_of_other_shapes(write, table, expected):
    assert said(write("a.tsv" if "\t" in table else "a.csv", table)) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,who2,turn,role,text\n1,x,1,user,a\n1,x,2,bot,b\n1,y,1,user,a\n1,y,2,bot,c", "--system-column"),
        ("id,system,role,text\n1,,user,a\n1,old,bot,b\n1,new,bot,c", "stands under old and new"),
        ('id,role,text\n1,user,"a\n1,bot,b\n1,user,12"', "line 2: a quotation mark is unpaired"),
        ("turn,question,answer\n1,a,b\n2,c,d", "--id-column"),
    ],
)
def test_tables_that_are_refused(write, table, message):
    with pytest.raises(DialogueError, match=message):
        said(write("a.csv", table))


def test_columns_are_named_by_options(write):
    path = write("a.csv", "nr,kind,frage,antwort,folge\n1,x,c,d,2\n1,y,a,e,1\n1,x,a,b,1")
    names = {"id": "nr", "system": "kind", "user": "frage", "reply": "antwort", "order": "folge"}
    assert said(path, **{f"{name}_column": column for name, column in names.items()}) == [WHOLE, "a|>e"]


def test_ratings_with_a_decimal_comma(write):
    fine, unclear = rows_of(write("a.csv", "id;role;text;rating\n1;user;a;\n1;bot;b;4,5\n2;user;a;1,234\n2;bot;b;"))
    assert rating_of(fine, None, ReadOptions().left_out) == 4.5
    with pytest.raises(ValueError, match="decimals or thousands"):
        rating_of(unclear, None, ReadOptions().left_out)


def test_a_workbook(tmp_path, write, monkeypatch):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported on Monday"])
    for title, reply in (("old", 42), ("new", None)):
        sheet = workbook.create_sheet(title)
        for row in (
            ["Chats"],
            [],
            ["Conversation ID", "Date", "Time", "Speaker", "Text"],
            [1, date(2024, 3, 15), time(0, 1), "Bot", reply],
            [1, date(2024, 3, 14), time(23, 59), "User", "a_x000D_\nb"],
        ):
            sheet.append(row)
    workbook.save(path := tmp_path / "a.xlsx")
    assert said(path) == ["a\nb|>42", "a\nb|>"]
    assert [(row["sheet"], row["started_at"]) for row in rows_of(path)] == [
        (name, "2024-03-14T23:59:00") for name in ("old", "new")
    ]
    with zipfile.ZipFile(tmp_path / "b.xlsx", "w") as archive:
        archive.writestr("a", "a")
    for broken in (tmp_path / "b.xlsx", write("c.xlsx", "text")):
        with pytest.raises(DialogueError, match="xlsx: cannot be read"):
            said(broken)
    monkeypatch.setattr("dialoflow.data.containers.workbooks.MAX_UNPACKED_BYTES", 100)
    with pytest.raises(DialogueError, match="over 100 bytes"):
        said(path)
