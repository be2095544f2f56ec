"""The README's chart: small panels of bars, in colours that read on both a light page and a dark one."""

import statistics

from bench.peers.rows import OURS, ROWS, number, values

PANELS = ("backlog", "wakes", "p50", "cpu")
WIDTH, PANEL, LABEL, BAR, LINE = 760, 390, 76, 230, 22
TEXT, ACCENT, PEER = "#747d88", "#1f8f7a", "#8c959f"


def svg(results: dict) -> str:
    parts, top = [], 0
    for pair in zip(PANELS[::2], PANELS[1::2], strict=True):
        panels = [_panel(results, key) for key in pair]
        for column, lines in enumerate(panels):
            parts += [f'<g transform="translate({column * PANEL} {top})">', *lines, "</g>"]
        top += LINE * max(map(len, panels)) + 26
    runs = len(results["runs"])
    method = (
        f"Postgres {results['postgres']}, durable commits, {results['cores']} cores, one worker;"
        f" {f'median of {runs} runs' if runs > 1 else 'one run'}. An outline is a plain queue, with no steps or waits."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + 14}"'
            f' viewBox="0 0 {WIDTH} {top + 14}" role="img" fill="{TEXT}" font-size="13"'
            ' font-family="system-ui, Helvetica, Arial, sans-serif">',
            "<title>noeta-pg beside its peers</title>",
            *parts,
            f'<text y="{top + 8}" font-size="11">{method}</text>',
            "</svg>\n",
        ]
    )


def _panel(results: dict, key: str) -> list[str]:
    """A heading, then a line for each system, the best first."""
    row = ROWS[key]
    medians = {name: statistics.median(found) for name in results["systems"] if (found := values(results, name, key))}
    hint = f'<tspan dx="8" font-size="11" font-weight="400">{"more" if row.rate else "less"} is better</tspan>'
    lines = [f'<text y="15" font-size="14" font-weight="600">{row.title}{hint}</text>']
    for place, system in enumerate(sorted(medians, key=medians.get, reverse=row.rate)):
        setup = results["systems"][system]
        length = max(2, BAR * medians[system] / max(medians.values()))
        style = f' fill="{ACCENT}" font-weight="700"' if system == OURS else ""
        paint = f' fill="{PEER}" opacity=".55"' if setup["durable"] else f' fill="none" stroke="{PEER}"'
        lines.append(
            f'<g transform="translate(0 {28 + place * LINE})"{style}><text y="12">{setup["title"]}</text>'
            f'<rect x="{LABEL}" width="{length:.1f}" height="15" rx="3"{"" if system == OURS else paint}/>'
            f'<text x="{LABEL + length + 7:.1f}" y="12">{number(medians[system])}</text></g>'
        )
    return lines
