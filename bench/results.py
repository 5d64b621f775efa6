"""Results as text tables and as a chart."""

from dataclasses import dataclass, field
from html import escape

Row = dict[str, str | float]

PROXY = "proxy"
CPU = "CPU us/req"
DATABASE_CPU = "PostgreSQL us/req"
DATABASE_SHARE = "PostgreSQL % of a core"
ANSWERS = "answers"
RIGHT = "right"


@dataclass
class Table:
    title: str
    rows: list[Row] = field(default_factory=list)

    def is_right(self) -> bool:
        return all(row.get(ANSWERS, RIGHT) == RIGHT for row in self.rows)

    def __str__(self) -> str:
        names = list(dict.fromkeys(name for row in sorted(self.rows, key=len, reverse=True) for name in row))
        columns = []
        for name in names:
            cells = [name, *(_cell(row.get(name, "")) for row in self.rows)]
            is_text = all(isinstance(row.get(name, ""), str) for row in self.rows)
            columns.append([(str.ljust if is_text else str.rjust)(cell, max(map(len, cells))) for cell in cells])
        return "\n".join([self.title, *("  " + "  ".join(line).rstrip() for line in zip(*columns, strict=True))])


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.2f}"


def chart(tables: list[Table]) -> str:
    """An SVG of CPU per request, for the tables that compare proxies. Each panel has its own scale, from zero."""
    label_width, bar_width, line = 210, 440, 20
    y = 28
    shapes = [
        f'<text x="16" y="{y}" font-size="16" font-weight="bold">CPU per request, in µs (shorter is better)</text>'
    ]
    for table in tables:
        rows = [row for row in table.rows if PROXY in row and CPU in row]
        if not rows:
            continue
        y += line + 12
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(table.title)}</text>')
        longest = max(float(row[CPU]) for row in rows) or 1
        for row in rows:
            y += line
            name, cpu = str(row[PROXY]), float(row[CPU])
            width = cpu / longest * bar_width
            colour = "#1f6feb" if name.startswith("bloomgate") else "#9aa4af"
            note = "" if row[ANSWERS] == RIGHT else " (wrong answers)"
            shapes += [
                f'<text x="{label_width - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{label_width}" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>',
                f'<text x="{label_width + width + 6:.1f}" y="{y}">{cpu:.1f}{note}</text>',
            ]
    size = f'width="{label_width + bar_width + 110}" height="{y + line}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
