"""What a command found, as text, JSON or a page; and a graph as dot or as C sources."""

from collections.abc import Iterable
from typing import Any

from nnexport.plain import as_plain
from nnexport.report.facts import Facts, Failure


class Report:
    """`str()` gives what the command prints. The attributes are the keys of its JSON, as named tuples."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.ok = facts.ok
        self.error = facts.error
        self.source = facts.source
        self.written = facts.written
        self.scheme = facts.scheme
        self.target = facts.target
        self.file = facts.file
        self.verification = facts.verification
        self.checks = facts.checks
        self.accuracy = facts.accuracy
        self.layer_errors = facts.layer_errors
        self.search = facts.search
        self.methods = facts.methods
        self.speed = facts.speed
        self.class_names = facts.class_names
        self.notes = facts.notes
        self.warnings = facts.warnings

    @staticmethod
    def of_failure(command: str, message: str, exit_status: int, warnings: Iterable[str]) -> "Report":
        return Report(Facts(command, ok=False, error=Failure(message, exit_status), warnings=tuple(warnings)))

    def __str__(self) -> str:
        from nnexport.report.text import as_text

        return as_text(self._facts)

    def to_dict(self) -> dict[str, Any]:
        """The document of --json, which schemas/report.schema.json describes."""
        return dict(as_plain(self._facts))

    def to_json(self) -> str:
        import json

        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        from nnexport.report.page import as_page

        return as_page(self._facts)
