"""Calls a second through each gateway, as an SVG bar chart."""

from statistics import median

from conformance.bench.gateways import DIRECT, FLOOR, OURS
from conformance.bench.tables import figures

TITLES = {"stdio": "On stdio", "http": "On HTTP"}
WIDTH, LEFT, LONGEST_BAR, ROW = 680, 180, 420, 24
# It paints its own background, since a page's theme need not be the one that the media query sees.
STYLE = """<style>
svg { --paper: #fff; --ink: #1f2328; --ours: #0969da; --floor: #d0d7de; --rival: #8c959f }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --ours: #4493f8; --floor: #3d444d; --rival: #7d8590 }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink) }
line { stroke: var(--ink) }
.title { font-weight: 600 }
.paper { fill: var(--paper) } .ours { fill: var(--ours) }
.floor { fill: var(--floor) } .rival { fill: var(--rival) }
</style>"""


def draw(results):
    parts, y = [], 0
    for section in (it for it in TITLES if it in results):
        rounds = results[section]["rounds"]
        rates = {name: figures(rounds, name, "calls_a_second") for name in rounds[0] if name != DIRECT}
        y += ROW + 6
        title = f"{TITLES[section]}: calls a second with 32 in flight (median and range)"
        parts.append(f'<text class="title" x="16" y="{y}">{title}</text>')
        for name in sorted(rates, key=lambda it: -median(rates[it])):
            y += ROW
            parts += _bar(name, rates[name], y, LONGEST_BAR / max(map(max, rates.values())))
        y += 6
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 12}" width="{WIDTH}">',
            "<title>Calls a second through each gateway</title>",
            STYLE,
            '<rect class="paper" width="100%" height="100%" rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _bar(name, rates, y, scale):
    kind = "ours" if name.startswith(OURS) else "floor" if name.startswith(FLOOR) else "rival"
    low, high = (LEFT + pick(rates) * scale for pick in (min, max))
    return [
        f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{name}</text>',
        f'<rect class="{kind}" x="{LEFT}" y="{y - 13}" width="{median(rates) * scale:.1f}" height="17"/>',
        f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{y - 4.5}" y2="{y - 4.5}"/>',
        f'<text x="{high + 8:.1f}" y="{y}">{median(rates):,.0f}</text>',
    ]
