import pytest

from combk.ops.files.catalogue.reader import read_catalogue
from combk.ops.files.reading import ReadOptions, SideFiles
from combk.ops.files.rules import read_rules
from combk.ops.files.side_files import read_user_features
from combk.streams.records.rules import ShopRules
from tests.support import data


@pytest.fixture
def file(tmp_path):
    def save(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return save


def test_user_features(file):
    features = read_user_features(file("Age Band\tUser\n18-24\t007\n\t7\n"), ReadOptions(), SideFiles()).users
    assert features == {"007": {"age_band": "18-24"}, "7": {}}


def test_user_features_have_their_own_column_and_encoding(tmp_path):
    path, reading = tmp_path / "users.csv", ReadOptions(column={"user": "visitor"})
    path.write_bytes("Kunde,Stadt\n7.0,Köln\n".encode("cp1252"))
    with pytest.raises(ValueError, match="--user-features-column user=NAME"):
        read_user_features(path, reading, SideFiles())
    with pytest.raises(ValueError, match="--user-features-encoding cp1252"):
        read_user_features(path, reading, SideFiles(user_features_column={"user": "Kunde"}))
    files = SideFiles(user_features_column={"user": "Kunde"}, user_features_encoding="cp1252")
    assert read_user_features(path, reading, files).users == {"7": {"stadt": "Köln"}}


def test_kuairand_side_files():
    reading = ReadOptions(format="kuairand")
    videos = read_catalogue(SideFiles(str(data.real(data.KUAIRAND_VIDEOS))), reading).items(0)
    assert (videos["0"].category, videos["0"].features["author_id"]) == ("39", "7349781")
    assert all(video.category is None or video.category.isdigit() for video in videos.values())
    assert (
        read_user_features(data.real(data.KUAIRAND_USERS), reading, SideFiles()).users["0"]["register_days"]
        == "799"
    )


def test_rules(file):
    text = '\ufeffPinned = ["007", 7]\r\nbanned = "NA"\r\nmax-changes = "20"\r\n[minimum]\r\nToys = 2\r\n'
    assert read_rules(file(text)).rules == ShopRules(("007", "7"), ("NA",), {"Toys": 2}, max_changes=20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('baned = ["a"]', "`baned`; the nearest is 'banned'. The rules are pinned, banned"),
        ("budget = -1", "budget"),
        ("banned = [a]", "is not TOML"),
        ("banned = " + "[" * 5000, "is not TOML"),
        ("budget =\u00a01", "has no-break spaces"),
    ],
    ids=["typo", "negative", "unquoted", "nested", "pasted"],
)
def test_bad_rules_are_an_error_that_names_the_cause(file, text, message):
    with pytest.raises(ValueError, match=message):
        read_rules(file(text))
