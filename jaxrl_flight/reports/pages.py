"""Render results as HTML that needs no other file. All text is escaped, since users name things."""

import base64
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from jaxrl_flight.reports.tables import TextTable


class Page(NamedTuple):
    """The contents of an HTML report page, in order from top to bottom."""

    title: str
    verdict: str = ""
    failed: bool = False
    verdict_tables: Sequence[TextTable] = ()
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()
    tables: Sequence[TextTable] = ()
    pictures: Mapping[str, bytes] = {}
    """The contents of PNG files, by name."""
    animations: Mapping[str, bytes] = {}
    """Those of GIF files."""

    def as_document(self) -> str:
        """Render the page as the text of a self-contained HTML file."""
        return self._rendered("page.html")

    def as_fragment(self) -> str:
        """Render the page as an HTML fragment for a notebook, with styles scoped to itself."""
        return self._rendered("report.html")

    def _rendered(self, template: str) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True
        )
        kinds = {"png": self.pictures, "gif": self.animations}
        pictures = {
            name: f"data:image/{kind};base64,{base64.b64encode(contents).decode()}"
            for kind, files in kinds.items()
            for name, contents in files.items()
        }
        return templates.get_template(template).render(self._asdict(), pictures=pictures)
