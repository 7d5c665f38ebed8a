"""A report as HTML. Drivers supply much of its text, so all of it is escaped."""

from html import escape

from ._records import BackendEntry, Report

HEADINGS = ("route", "device", "type", "free", "total", "status")


def report_html(report: Report) -> str:
    chosen = report.selected
    rows = [_row("th", *HEADINGS)]
    for entry in report.entries:
        route = escape(entry.id)
        rows.append(
            _row(
                "td",
                f"<b>{route}</b>" if chosen and chosen.id == entry.id else route,
                escape(entry.device_name or ""),
                escape(entry.device_type or ""),
                _size(entry.mem_free),
                _size(entry.mem_total),
                _status(entry),
            )
        )
    choice = f"auto picks {chosen.id}: {chosen.reason}" if chosen else report.selection_error
    return f"<table>{''.join(rows)}</table><p>{escape(choice or '')}</p>"


def _row(tag: str, *cells: str) -> str:
    inside = "".join(f'<{tag} style="text-align: left">{cell}</{tag}>' for cell in cells)
    return f"<tr>{inside}</tr>"


def _size(count: int | None) -> str:
    return "" if count is None else f"{count / 2**30:.1f}&nbsp;GiB"


def _status(entry: BackendEntry) -> str:
    lines = ["ready"]
    if reason := entry.reason:
        style = ' style="color: #d33"' if reason.is_fault else ""
        lines = [f"<b{style}>{escape(reason.kind)}</b>: {escape(reason.message)}"]
        lines += [f"<i>{escape(reason.remedy)}</i>"] if reason.remedy else []
    return "<br>".join(lines + [f"<b>warning</b>: {escape(text)}" for text in entry.warnings])
