"""Small files that would take minutes or gigabytes meet a limit, which the message names."""

from pathlib import Path

import pytest
from exports import picture, refused, voc, write
from helpers import TRAIN, refuse

from yolojax.importers import numbered_sources, reading

DTD = f'<!DOCTYPE annotation [<!ATTLIST a b CDATA "{"x" * 10**5}">]>'
YAML = f"train: .\nlong: &a {'x' * 10**5}\nnames: "


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture("set/a.jpg")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", lambda: DTD + voc("<a/>" * 20_000)),
        ("a.xml", lambda: voc("<object>" * 3000 + "</object>" * 3000)),
        ("a.xml", lambda: voc("<a/>" * 300_000)),
        ("a.xml", lambda: "<annotations><image>" + "<a>" * 3000),
        ("data.yaml", lambda: f"{YAML}[{'*a, ' * 20_000}]"),
        ("data.yaml", lambda: f"{YAML}[{'*a, ' * 900}]"),
        ("data.yaml", lambda: YAML + "[" * 3000),
        ("instances_a.json", lambda: '{"images": [' + "[]," * 10**6 + "]}"),
        ("instances_a.json", lambda: '{"images": ' + "[" * 10**5),
    ],
)
def test_a_data_set(name, content):
    write(f"set/{name}", content())
    assert "limit" in refused()


@pytest.mark.parametrize("line", ["a." * 20_000 + "a = 1", "[" + "a." * 3000 + "a]"], ids=len)
def test_a_search(line, project):
    Path("s.toml").write_text(line)
    assert "the limit" in refuse("sweep", *TRAIN[1:], "--out", "o", "--search", "s.toml")


def test_init_does_not_blame_subdivisions(monkeypatch):
    monkeypatch.setattr(reading.sources, "list_source", lambda *_: bytearray(2**62))
    assert "out of memory" in (said := refused()) and "subdivisions" not in said


def test_a_split_is_never_the_whole_disk(monkeypatch):
    monkeypatch.setattr(numbered_sources, "walk", lambda *_: pytest.fail("it began to search"))
    write("set/data.yaml", "train: /\nnames: [cat]")
    assert "every image on the disk" in refused()
