"""Parsing XML at a cost that follows from the file's length, whatever it holds."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from yolojax.diagnostics import Location, refusal

DEEPEST = 32
MOST_DECLARATIONS = 100
_FREE_ELEMENTS, _CHARACTERS_PER_ELEMENT = 200_000, 24

_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>\n]*\?>")
_CHECK = "check that it is the right file"


@dataclass(frozen=True)
class XmlTree:
    """Tags have lost their case and prefix."""

    path: str
    root: Element
    lines: dict[Element, int]

    def place(self, element: Element) -> Location:
        return Location(self.path, self.lines[element])


def text_of(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def parse_xml(path: str, text: str) -> XmlTree:
    """A DTD's entities and default attributes are refused: they can expand without bound."""
    parser, builder, lines = expat.ParserCreate(), TreeBuilder(), dict[Element, int]()
    most, depth, declarations = _FREE_ELEMENTS + len(text) // _CHARACTERS_PER_ELEMENT, 0, 0

    def here() -> Location:
        return Location(path, parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth = depth + 1
        if depth > DEEPEST:
            raise refusal(here(), f"the XML is nested over {DEEPEST} deep, the limit", _CHECK)
        if len(lines) >= most:
            problem = f"over {most:,} elements, the limit for XML of this length"
            raise refusal(here(), problem, _CHECK)
        lines[builder.start(tag.rpartition(":")[2].lower(), attributes)] = parser.CurrentLineNumber

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def entity(*_: object) -> None:
        raise refusal(here(), "the XML relies on entities of its own", "write their values out")

    def attribute(_: str, __: str, ___: str, default: str | None, ____: int) -> None:
        nonlocal declarations
        declarations = declarations + 1
        if declarations > MOST_DECLARATIONS or default is not None:
            problem = (
                "the XML's DTD is beyond the limit, which is"
                f" {MOST_DECLARATIONS} attributes and no default values"
            )
            raise refusal(here(), problem, "remove the <!DOCTYPE>, and write any values out")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.AttlistDeclHandler = builder.data, attribute
    parser.EntityDeclHandler = parser.SkippedEntityHandler = entity
    parser.buffer_text = True
    try:
        parser.Parse(_DECLARATION.sub(r"\1", text), True)
    except expat.ExpatError as error:
        problem = (
            f"the XML is damaged at column {error.offset + 1}: {expat.ErrorString(error.code)}"
        )
        fix = "correct it (a bare & is written &amp;), or export it again"
        raise refusal(Location(path, error.lineno), problem, fix) from None
    return XmlTree(path, builder.close(), lines)
