"""Damaged input ends in a diagnostic, and sound input reads back as it was written."""

from pathlib import Path

import pytest
from helpers import CFG, network_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from parsers import PARSERS, parse, prepare_folder

from yolojax.diagnostics import Problems
from yolojax.formats.datafile import read_datafile, read_list, read_names
from yolojax.formats.labels import LabelReader

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
TOKENS = [
    b"",
    b"\n",
    b"-",
    b"0",
    b"1e99",
    b"9" * 30,
    b",",
    b"=",
    b"[",
    b"#",
    b"\xff",
    b"\0",
    b"nan",
    b" ",
    b"/",
]
splices = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(TOKENS) | st.binary(max_size=4)),
    max_size=4,
)
words = st.lists(
    st.text("abc é画-_.0", min_size=1).map(str.strip).filter(bool), min_size=1, unique=True
)
savings = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare_folder()


def save(lines, saving):
    Path("saved").write_bytes(saving[1].join(lines).encode(saving[0]))
    return "saved"


@pytest.mark.parametrize("name", PARSERS)
@settings(in_one_folder, max_examples=200)
@given(splices)
def test_a_damaged_file_gives_only_diagnostics(name, edits):
    content = bytearray(PARSERS[name][1])
    for place, length, token in edits:
        start = int(place * len(content))
        content[start : start + length] = token
    for message in parse(name, bytes(content)):
        assert ": error: " in message or ": warning: " in message


@in_one_folder
@given(words, savings)
def test_names_lists_and_data_values_read_back(lines, saving):
    assert read_names(save(lines, saving), Problems()) == lines
    assert [(entry.where.line, entry.value) for entry in read_list("saved")] == list(
        enumerate(lines, 1)
    )
    assert (
        read_datafile(save([f"train = {lines[0]}"], saving), Problems()).plain("train") == lines[0]
    )


@in_one_folder
@given(st.lists(st.tuples(st.integers(0, 2), *[st.floats(0, 1)] * 4)), savings)
def test_label_rows_read_back(rows, saving):
    path = save([" ".join(map(repr, row)) for row in rows], saving)
    assert [row for _, row in LabelReader(3, Problems()).read(path)] == rows


@given(st.floats(1e-9, 10), st.integers(1, 10**9), st.sampled_from(["", " # 1,2", "\t; x=3"]))
def test_cfg_numbers_read_back(rate, iterations, comment):
    text = CFG.replace("0.001", f"{rate!r}{comment}").replace(
        "max_batches=6", f"max_batches = {iterations}{comment}"
    )
    schedule = network_of(text).schedule
    assert (schedule.learning_rate, schedule.max_batches) == (rate, iterations)
