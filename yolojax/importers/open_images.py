"""Open Images' CSV: a row for each box, in fractions, with classes named in a second file."""

import csv
import itertools
import re
from collections.abc import Container, Iterable, Iterator

from yolojax.diagnostics import Location, Problems, refusal
from yolojax.formats.text import MIB, read_lines
from yolojax.importers.annotations import (
    Annotation,
    NamedBox,
    all_pixels,
    class_name,
    is_set,
    ordered,
)
from yolojax.importers.file_index import stem

LARGEST_CSV = 8192 * MIB

_SIDES = "xmin", "ymin", "xmax", "ymax"
_NEEDED = "imageid", "labelname", *_SIDES
_ROWS_BEFORE_THE_HEADER = 10


def read_class_names(paths: Iterable[str], problems: Problems) -> dict[str, str]:
    """By ids such as /m/01yrx, from those of `paths` that describe classes."""
    names: dict[str, str] = {}
    for path in paths:
        if re.search(r"class-descriptions|^classes$", stem(path), re.IGNORECASE):
            with problems.collecting():
                names |= {row[0]: class_name(row[1]) for _, row in _rows(path) if len(row) > 1}
    return names


def read_open_images(
    path: str, problems: Problems, names: dict[str, str], present: Container[str]
) -> tuple[list[Annotation], bool]:
    """Those of the images whose stems are `present`, and whether the file describes others too."""
    rows, annotations, has_others = _rows(path), dict[str, Annotation](), False
    columns = _header(path, rows)
    last_needed = max(columns[key] for key in _NEEDED)
    for where, row in rows:
        if len(row) <= last_needed:
            raise refusal(where, f"the row has only {len(row)} fields", "export the file again")
        image = row[columns["imageid"]]
        if image.lower() not in present and stem(image).lower() not in present:
            has_others = True
            continue
        fields = {key: row[column] for key, column in columns.items() if column < len(row)}
        each = annotations.setdefault(
            image, Annotation(path, where, image, None, in_fractions=True)
        )
        name = names.get(fields["labelname"]) or class_name(fields["labelname"])
        if re.match("/[mg]/", name):
            fix = "put class-descriptions.csv beside it, with an id and a name on each row"
            problems.warn(
                where, f"the class {name[:40]} has only its id for a name", fix, "bare-id"
            )
        if not (name and (values := all_pixels([fields[side] for side in _SIDES]))):
            problem = "the row needs a LabelName, and numbers for XMin, XMax, YMin and YMax"
            problems.error(where, problem, "correct or remove it", "csv-box")
        elif all_pixels([fields.get("confidence")]) != [0]:  # 0 says that it is not there
            group = is_set(fields.get("isgroupof"))
            each.boxes.append(NamedBox(where, name, ordered(values, where, problems), crowd=group))
    return list(annotations.values()), has_others


def _header(path: str, rows: Iterator[tuple[Location, list[str]]]) -> dict[str, int]:
    for _, row in itertools.islice(rows, _ROWS_BEFORE_THE_HEADER):
        keys = [re.sub("[ _]", "", field.lower()) for field in row]
        if all(keys.count(key) == 1 for key in _NEEDED):
            return {
                key: keys.index(key) for key in (*_NEEDED, "confidence", "isgroupof") if key in keys
            }
    problem = "there is no header with ImageID, LabelName, XMin, XMax, YMin and YMax"
    raise refusal(path, problem, "restore the file's first line")


def _rows(path: str) -> Iterator[tuple[Location, list[str]]]:
    """A spreadsheet may have saved it with semicolons or tabs."""
    lines = read_lines(path, "Open Images' CSV", LARGEST_CSV)
    first = [line for _, line in itertools.islice(lines, _ROWS_BEFORE_THE_HEADER)]
    header = next((line for line in first if "xmin" in line.lower()), "".join(first))
    every = itertools.chain(first, (line for _, line in lines))
    reader = csv.reader(every, delimiter=max(",;\t|", key=header.count), skipinitialspace=True)
    try:
        for row in reader:
            fields = [field.strip() for field in row]
            if any(fields):
                yield Location(path, reader.line_num), fields
    except csv.Error as error:
        where = Location(path, reader.line_num)
        raise refusal(where, f"the CSV is damaged: {error}", "export it again") from None
