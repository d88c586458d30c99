"""The report as a format."""

from collections.abc import Iterator

from treemill.export.formats.format import Draft, ExportedFile, Format


def _write(draft: Draft) -> Iterator[bytes]:
    from treemill.export.report import page

    yield page.render(draft.model, draft.checks, draft.notes, draft.context).encode()


FORMAT = Format(
    name="report", files=(ExportedFile("report.html", _write, ()),), is_default=True, is_report=True
)
