"""Read a JSBSim aircraft file, with the engines, thrusters and systems that it includes."""

import math
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self
from xml.parsers import expat

import numpy as np

from envs_jax.settings import InputError, look_up
from envs_jax.settings.aircraft import is_a_path
from envs_jax.user_files import listed, reading

# The largest aircraft that JSBSim ships has a fiftieth of these, and a fifth of the depth.
MAX_BYTES, MAX_ELEMENTS, MAX_DEPTH = 2**24, 200_000, 64
INSTALL = 'pip install "jaxrl-flight[aircraft]"'
REMARKS = ("description", "documentation", "limitation")
SYSTEMS = ("system", "autopilot", "flight_control")

_FOOT_PER_M = 3.2808399
# To each unit that we compute in, from the others. The roundings are JSBSim's own.
UNITS = {
    "FT": {"M": _FOOT_PER_M, "CM": _FOOT_PER_M / 100, "KM": 1000 * _FOOT_PER_M, "IN": 1 / 12},
    "IN": {"FT": 12, "M": 12 * _FOOT_PER_M},
    "FT2": {"M2": _FOOT_PER_M**2, "CM2": (_FOOT_PER_M / 100) ** 2, "IN2": 1 / 144},
    "IN3": {"CC": 1 / 16.387064, "LTR": 61.0237441, "FT3": 1728},
    "LBS": {"KG": 1 / 0.45359237, "N": 0.22482, "SLUG": 14.59390 / 0.45359237},
    "SLUG*FT2": {"KG*M2": 1 / 1.35594},
    "RAD": {"DEG": math.pi / 180},
    "HP": {"WATTS": 0.001341022},
    "WATTS": {"HP": 1 / 0.001341022},
    "INHG": {"PSF": 1 / 70.7180803, "ATM": 29.9246899, "PSI": 2.03625437, "PA": 1 / 3386},
    "PA": {"INHG": 3386, "LBS/FT2": 14.5939 * _FOOT_PER_M},
    "LBS/HP*HR": {"KG/KW*HR": 1 / 0.6083},
}


@dataclass(eq=False)
class Element:
    """An XML element that knows its file and line, and reads JSBSim's numbers and units."""

    tag: str
    attributes: dict[str, str]
    path: Path
    line: int
    serial: int
    """Its number among all the aircraft's elements."""
    text: str = ""
    children: list["Element"] = field(default_factory=list)
    overrides: bool = False
    """Whether it is a <property> beside a `file`, whose value wins over any earlier one."""
    parsed: Any = None
    """What a reader has made of its text, since a frame is traced many times."""

    def about(self, cause: str) -> str:
        """Return a message that names the file, the line and the element."""
        return f"{self.path}, line {self.line}: <{self.tag}> {cause}"

    def error(self, cause: str) -> InputError:
        """Return an error with such a message."""
        return InputError(self.about(cause))

    def get(self, attribute: str, default: str = "") -> str:
        """Return an attribute's value."""
        return self.attributes.get(attribute, default).strip()

    def all(self, *tags: str) -> list["Element"]:
        """Return the children with these tags, or without tags all but the remarks."""
        return [
            one for one in self.children if (one.tag in tags if tags else one.tag not in REMARKS)
        ]

    def find(self, tag: str, name: str | None = None) -> "Element | None":
        """Return the first child with this tag and, if it is given, this name."""
        return next((one for one in self.all(tag) if name in (None, one.get("name"))), None)

    def child(self, tag: str, name: str | None = None) -> "Element":
        """Return such a child, or raise InputError."""
        if (found := self.find(tag, name)) is None:
            raise self.error(f'needs a <{tag} name="{name}">' if name else f"needs a <{tag}>")
        return found

    def descendants(self) -> Iterator[Self]:
        """Yield this element and all within it."""
        yield self
        for one in self.children:
            yield from one.descendants()  # type: ignore[misc]

    def as_number(self, text: str | None = None) -> float:
        """Return the element's text, or a part of it, as a finite number."""
        text = self.text if text is None else text
        if (number := number_in(text)) is None:
            raise self.error(f"should have a number, and has {text[:40]!r}")
        return number

    def factor_to(self, unit: str) -> float:
        """Return the factor from the element's `unit` attribute, if it has one, to `unit`."""
        factors, given = {unit: 1.0} | UNITS[unit], self.get("unit") or unit
        if given not in factors:
            raise self.error(f"has the unit {given!r}, and should have one of {listed(factors)}")
        return factors[given]

    def number(self, tag: str, default: float | None = None, unit: str | None = None) -> float:
        """Return a child's number in `unit`. Without a default, the child must be there."""
        if default is not None and not self.find(tag):
            return default
        child = self.child(tag)
        return child.as_number() * (child.factor_to(unit) if unit else 1)

    def positive(self, tag: str, default: float | None = None, unit: str | None = None) -> float:
        """Return such a number, which must be above 0."""
        if (number := self.number(tag, default, unit)) <= 0:
            raise self.child(tag).error(f"should be above 0, and is {number:g}")
        return number

    def triplet(self, unit: str = "IN") -> np.ndarray:
        """Return the element's x, y and z, or roll, pitch and yaw. One that is missing is 0."""
        pairs = (("x", "roll"), ("y", "pitch"), ("z", "yaw"))
        numbers = [self.number(axis, self.number(angle, 0.0)) for axis, angle in pairs]
        return self.factor_to(unit) * np.array(numbers)


def number_in(text: str) -> float | None:
    """Return the finite number that a text spells, or None."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def jsbsim_folder() -> Path | None:
    """Return the folder of JSBSim's own aircraft, engines and systems, if it is installed."""
    found = find_spec("jsbsim")
    return Path(found.origin).parent if found and found.origin else None


def aircraft_file(model: str | Path) -> Path:
    """Return the file of one of JSBSim's aircraft by name, or of a path to a file or its folder."""
    path = Path(model).expanduser()
    if is_a_path(model):
        return path / f"{path.resolve().name}.xml" if path.is_dir() else path
    if (folder := jsbsim_folder()) is None:
        raise InputError(f"the aircraft {model!r} would come with JSBSim. Install it: {INSTALL}")
    shipped = {
        one.stem: one
        for one in sorted(folder.glob("aircraft/*/*.xml"))
        if one.stem == one.parent.name
    }
    names = {name.casefold(): name for name in shipped}
    return look_up("aircraft", names.get(str(model).casefold(), model), shipped)


def read_aircraft(path: Path) -> Element:
    """Return an aircraft file's <fdm_config>, with each included file's contents in its place.

    Raises:
        InputError: A file is missing, is not well-formed, or is beyond the limits.
    """
    reader = _Reader(path)
    root = reader.parse(path)
    if root.tag != "fdm_config":
        raise root.error("is not a JSBSim aircraft, whose file has an <fdm_config>")
    for section in root.children:
        if section.tag not in ("input", "output"):
            reader.merge(section)
    engines = [one for section in root.all("propulsion")[:1] for one in section.all("engine")]
    for index, engine in enumerate(engines):
        for part in (engine, engine.child("thruster")):
            reader.attach(part)
        for one in engine.descendants():
            one.text = one.text.replace("#", str(index))
            one.attributes = {
                name: value.replace("#", str(index)) for name, value in one.attributes.items()
            }
    return root


def as_one_file(path: Path) -> bytes:
    """Return an aircraft file with all that it includes, and without <input> and <output>."""
    root = read_aircraft(aircraft_file(path))
    root.children = [one for one in root.children if one.tag not in ("input", "output", "child")]
    declared = [one for section in root.children for one in section.all("property")]
    # In one file, the first declaration of a property is the one that counts.
    final = {one.text: one.get("value") or "0" for one in declared if one.overrides}
    for one in declared:
        if one.text in final:
            one.attributes["value"] = final[one.text]
    return ET.tostring(_as_tree(root), "utf-8")


def _as_tree(element: Element) -> ET.Element:
    attributes = {name: one for name, one in element.attributes.items() if ":" not in name}
    tree = ET.Element(element.tag, attributes)
    tree.text = element.text
    tree.extend(map(_as_tree, element.children))
    return tree


class _Reader:
    """Parses one aircraft's files, within limits that they share."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._elements = self._bytes = self._characters = 0

    def merge(self, section: Element) -> None:
        """Add to a section the contents of the file that it names."""
        folders = ("", "Systems", "systems") if section.tag == "system" else ("",)
        if not (included := self._included(section, folders, "systems")):
            return
        if included.tag != section.tag:
            raise section.error(f"names {included.path}, which has a <{included.tag}>")
        for one in section.all("property"):
            one.overrides = True
        section.attributes = included.attributes | section.attributes
        section.children += included.children

    def attach(self, part: Element) -> None:
        """Make the file that an engine or a thruster names its child."""
        if included := self._included(part, ("Engines", "engines", "Engine", "engine"), "engine"):
            part.children.append(included)

    def _included(self, element: Element, folders: Sequence[str], shared: str) -> Element | None:
        if not (name := element.get("file")):
            return None
        del element.attributes["file"]
        name = name if name.endswith(".xml") else f"{name}.xml"
        places = [self._path.parent / one for one in folders]
        if len(folders) > 1:
            # A copy of JSBSim's layout has these two levels above the aircraft's folder.
            roots = (self._path.resolve().parent.parent.parent, jsbsim_folder())
            places += [root / shared for root in dict.fromkeys(roots) if root]
        for place in places:
            if (place / name).is_file():
                return self.parse(place / name)
        raise element.error(f"names the file {name!r}, which is not in {listed(places)}")

    def parse(self, path: Path) -> Element:
        """Return a file's root element."""
        with reading(path, MAX_BYTES):
            if not path.is_file():
                raise InputError(f"{path} is not a file")
            content = path.read_bytes()
        self._bytes += len(content)
        if self._bytes > MAX_BYTES:
            raise InputError(f"{self._path} includes over the limit of {MAX_BYTES:,} bytes")
        parser, top = expat.ParserCreate(), Element("", {}, path, 0, 0)
        stack: list[tuple[Element, list[str]]] = [(top, [])]

        def start(tag: str, attributes: dict[str, str]) -> None:
            self._elements += 1
            element = Element(tag, attributes, path, parser.CurrentLineNumber, self._elements)
            if len(stack) > MAX_DEPTH:
                raise element.error(f"is nested deeper than the limit of {MAX_DEPTH}")
            if self._elements > MAX_ELEMENTS:
                raise element.error(f"is beyond the limit of {MAX_ELEMENTS:,} elements")
            stack[-1][0].children.append(element)
            stack.append((element, []))

        def end(_: str) -> None:
            element, texts = stack.pop()
            element.text = "".join(texts).strip()

        def add_text(text: str) -> None:
            stack[-1][1].append(text)
            self._characters += len(text)
            if self._characters > MAX_BYTES:  # entities can make far more text than the file has
                raise stack[-1][0].error(f"is beyond the limit of {MAX_BYTES:,} characters")

        def refuse_entity(*_: Any) -> int:
            raise stack[-1][0].error("has an entity from another file, which is not supported")

        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler, parser.ExternalEntityRefHandler = add_text, refuse_entity
        try:
            parser.Parse(content, True)
        except (expat.ExpatError, LookupError) as error:
            raise InputError(f"{path} is not well-formed XML: {error}") from None
        return top.children[0]
