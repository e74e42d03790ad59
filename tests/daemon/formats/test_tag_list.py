import pytest

from stillwell.config.site import read_site
from stillwell.config.tag_list import Meaning, read_meanings
from stillwell.errors import BadInput
from stillwell.files.tables import as_text

EXPECTED = {"L1": Meaning(role="sensor", unit="m³", min=0.5, max=1200, critical=True), "S1": Meaning(role="input")}
SITE = 'name = "x"\nbundle = "b"\nmodbus.rtu.host = "h"\ntag_list = "tags.csv"'


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("tag,role,unit,min,max,critical\nL1,sensor,m³,0.5,1200,yes\nS1,input,,,,\n", "utf-8"),
        (
            "North works\n\nTag Name;Notes;Role;Units;Min;Max;Critical\nL1;a, "
            "b;Sensor;m³;0,5;1.200;x\n;;\nS1;;Status\n",
            "cp1252",
        ),
        (
            'CRITICAL\tTAG\tROLE\tUNIT\tMIN\tMAX\r\nTRUE\t L1 \tSENSOR\tm³\t.5\t"1,200.0"\r\nFALSE\tS1\tINPUT\r\n',
            "utf-16",
        ),
    ],
)
def test_a_list_as_spreadsheets_save_it(tmp_path, text, encoding):
    (tmp_path / "tags.csv").write_bytes(text.encode(encoding))
    assert read_meanings(tmp_path / "tags.csv") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tag,role,critcal\nL1,sensor,yes", "'critcal' is unknown; is it critical"),
        ("tag,role\nL1,gauge", "line 2: role"),
        ('tag,max\nL1,"1,200"', "decimal or thousands"),
        ("tag,max\nL1,1,5", "line 2: more cells"),
        ("tag,role\nL1,sensor\nL1,input", "L1 is listed twice"),
        ("L1,sensor", "no header row"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, text, message):
    (tmp_path / "tags.csv").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_meanings(tmp_path / "tags.csv")


def test_a_site_takes_its_tags_from_a_list_as_from_its_own_file(tmp_path):
    head = 'name = "x"\nbundle = "b"\nmodbus.a.host = "h"\nmqtt.host = "h"\n'
    own = 'tags.L1 = { device = "a", modicon = "40011", type = "int16", scale = 0.1, sentinels = [-1, 32767] }\n'
    own += 'tags.L2 = { topic = "t", on_change = true }'
    (tmp_path / "own.toml").write_text(head + own)
    (tmp_path / "listed.toml").write_text(head + 'tag_list = "tags.csv"')
    rows = [
        "Tag;Unit;Device;Modicon;Type;Scale;Sentinels;Topic;On change",
        "L1;m;a;40011;INT16;0,1;-1 0x7FFF",
        "L2;m;;;;;;t;yes",
    ]
    (tmp_path / "tags.csv").write_text("\n".join(rows))
    assert read_site(tmp_path / "listed.toml").tags == read_site(tmp_path / "own.toml").tags


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("unit", ["m³/h", "°C", "µS/cm", "\u2013", "é", "€"])
def test_one_odd_letter_survives_any_encoding(tmp_path, encoding, unit):
    (tmp_path / "tags.csv").write_bytes(
        f"tag,role,unit,min\nL_T1,sensor,m,0.5\nF_PU1,sensor,{unit},2.25\n".encode(encoding)
    )
    assert read_meanings(tmp_path / "tags.csv")["F_PU1"].unit == unit


def test_a_name_like_a_formula_stays_text():
    assert [as_text(name) for name in ("=1+1", "@x", "-L1", "L1")] == ["'=1+1", "'@x", "'-L1", "L1"]


@pytest.mark.parametrize("address", ["30003", "30003.0", '"30,003"'])
def test_an_address_as_a_spreadsheet_shows_it(tmp_path, address):
    (tmp_path / "tags.csv").write_text(f"tag,device,modicon,type,min\nL1,rtu,{address},int16,n/a\n")
    assert read_meanings(tmp_path / "tags.csv") == {"L1": Meaning()}
    (tmp_path / "site.toml").write_text(SITE)
    assert read_site(tmp_path / "site.toml").tags["L1"].address == 2


def test_columns_that_are_passed_over_are_listed(tmp_path, caplog):
    (tmp_path / "tags.csv").write_text("tag,role,importance\nL1,sensor,high\n")
    read_meanings(tmp_path / "tags.csv")
    assert "not used: importance" in caplog.text


def test_a_space_that_is_none_is_named(tmp_path):
    (tmp_path / "site.toml").write_text(SITE.replace(" =", "\u00a0=", 1), encoding="utf-8")
    with pytest.raises(BadInput, match="no-break space"):
        read_site(tmp_path / "site.toml")
