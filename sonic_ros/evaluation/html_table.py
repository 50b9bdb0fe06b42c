"""An HTML table of any length. A long one keeps its rows as JSON, and a script shows one page of them."""

import html
import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from sonic_ros.text import escape_text

MAX_STATIC_ROW_COUNT = 20
_PAGE_SIZE = 50
# Cells are set through `textContent`, so that a name is never parsed as HTML.
_SCRIPT = """
((root, pageSize) => {
  const rows = JSON.parse(root.querySelector("script[type]").textContent);
  const headers = [...root.querySelectorAll("th")];
  const filter = root.querySelector("input");
  const [previous, next] = root.querySelectorAll(".controls button");
  let order = rows.map((_, index) => index);
  let visible = order;
  let offset = 0;
  let texts;

  function createRow([cells, cssClass, title, anchor]) {
    const row = document.createElement("tr");
    cells.forEach((text, column) => {
      const cell = row.insertCell();
      cell.className = headers[column].className + (column === 1 ? ` ${cssClass}` : "");
      cell.title = column === 0 ? text : column === 1 ? title : "";
      const link = column === 0 && anchor && cell.appendChild(document.createElement("a"));
      if (link) link.href = `#${anchor}`;
      (link || cell).textContent = text;
    });
    return row;
  }

  function showPage(newOffset) {
    offset = newOffset;
    const page = visible.slice(offset, offset + pageSize);
    root.querySelector("tbody").replaceChildren(...page.map((index) => createRow(rows[index])));
    root.querySelector("output").textContent =
      page.length ? `${offset + 1} to ${offset + page.length} of ${visible.length}` : "No match";
    previous.disabled = offset === 0;
    next.disabled = offset + pageSize >= visible.length;
  }

  function filterRows() {
    const words = filter.value.toLowerCase().split(/\\s+/).filter(Boolean);
    if (words.length) texts ??= rows.map(([cells, , title]) => `${cells.slice(0, 3).join(" ")} ${title}`.toLowerCase());
    visible = order.filter((index) => words.every((word) => texts[index].includes(word)));
    showPage(0);
  }

  function sortRows(header, column) {
    const isText = header.className === "text";
    const wasAscending = header.getAttribute("aria-sort") === "ascending";
    const sign = (header.hasAttribute("aria-sort") ? wasAscending : !isText) ? -1 : 1;
    const keys = rows.map(([cells]) => isText ? cells[column] : parseFloat(cells[column]));
    const isMissing = (index) => Number.isNaN(keys[index]);
    order.sort((a, b) => isMissing(a) - isMissing(b) || sign * ((keys[a] > keys[b]) - (keys[a] < keys[b])));
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    filterRows();
  }

  headers.forEach((header, column) => header.addEventListener("click", () => sortRows(header, column)));
  filter.addEventListener("input", filterRows);
  previous.addEventListener("click", () => showPage(offset - pageSize));
  next.addEventListener("click", () => showPage(offset + pageSize));
  showPage(0);
})"""
_CONTROLS = (
    '<div class="controls"><input type="search" aria-label="Filter" placeholder="Filter by words">'
    "<button>Previous</button><button>Next</button><output></output></div>"
    "<noscript><p>This table needs JavaScript.</p></noscript>"
)


class HtmlRow(NamedTuple):
    """One row of a table.

    Attributes:
        cells: Plain text.
        css_class: Of the second cell.
        title: The second cell's tooltip.
        anchor: The ID of the element to which the first cell links, or "".
    """

    cells: Sequence[str]
    css_class: str = ""
    title: str = ""
    anchor: str = ""


def escape_html(text: str) -> str:
    """Return `text` as HTML, with its non-printable characters escaped."""
    return html.escape(escape_text(text))


def _render_static_row(row: HtmlRow, column_classes: Sequence[str]) -> str:
    cells = []
    for index, (text, css_class) in enumerate(zip(map(escape_html, row.cells), column_classes, strict=True)):
        content = f'<a href="#{row.anchor}">{text}</a>' if index == 0 and row.anchor else text
        attributes = (
            f'{css_class} {row.css_class}" title="{escape_html(row.title)}' if index == 1 else css_class
        )
        cells.append(f'<td class="{attributes}">{content}</td>')
    return f"<tr>{''.join(cells)}</tr>"


def _serialize_row(row: HtmlRow) -> str:
    values = (list(map(escape_text, row.cells)), row.css_class, escape_text(row.title), row.anchor)
    return json.dumps(values, separators=(",", ":")).replace("<", "\\u003c")  # cannot end the script element


def render_table(
    columns: Sequence[str], rows: Iterable[HtmlRow], *, text_columns: Collection[int] = (0,)
) -> Iterator[str]:
    """Yield the lines of a table. One of more than `MAX_STATIC_ROW_COUNT` rows can be sorted and filtered.

    Args:
        columns: The headers.
        rows: Consumed one at a time.
        text_columns: The indices of the columns that are sorted as text. The others are sorted as numbers.
    """
    remaining_rows = iter(rows)
    first_rows = list(itertools.islice(remaining_rows, MAX_STATIC_ROW_COUNT + 1))
    is_static = len(first_rows) <= MAX_STATIC_ROW_COUNT
    column_classes = ["text" if index in text_columns else "number" for index in range(len(columns))]
    labels = [label if is_static else f"<button>{label}</button>" for label in map(escape_html, columns)]
    header = "".join(
        f'<th class="{name}">{label}</th>' for name, label in zip(column_classes, labels, strict=True)
    )
    yield f'<div>{"" if is_static else _CONTROLS}<div class="wide"><table><thead><tr>{header}</tr></thead><tbody>'
    if is_static:
        yield from (_render_static_row(row, column_classes) for row in first_rows)
        yield "</tbody></table></div></div>"
        return
    yield '</tbody></table></div><script type="application/json">['
    for index, row in enumerate(itertools.chain(first_rows, remaining_rows)):
        yield ("," if index else "") + _serialize_row(row)
    yield f"]</script><script>{_SCRIPT}(document.currentScript.parentElement, {_PAGE_SIZE});</script></div>"
