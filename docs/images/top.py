#!/usr/bin/env python3
"""Makes top.svg from a real run of `perfmon top` on the demo. Needs tmux and a release build."""

import html
import re
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PERFMON = HERE.parents[1] / "target/release/perfmon"
COLUMNS, ROWS = 140, 14
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 19, 14
PAPER, INK = "#15181e", "#d8dee9"
COLOURS = ["#15181e", "#e06c75", "#98c379", "#e5c07b", "#61afef", "#c678dd", "#56b6c2", INK]


def capture() -> str:
    """The screen, with its escape sequences for colours."""
    with tempfile.TemporaryDirectory() as folder:
        program = [str(PERFMON), "--socket", f"{folder}/demo"]
        tmux = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/tmux"]
        options = ["--seconds", "6", "--plant", "cache-misses"]
        with subprocess.Popen([*program, "demo", *options]) as demo:
            while demo.poll() is None and not Path(folder, "demo").exists():
                time.sleep(0.1)
            size = ["-x", str(COLUMNS), "-y", str(ROWS)]
            subprocess.run([*tmux, "new-session", "-d", *size, *program, "top"], check=True)
            time.sleep(3)
            screen = subprocess.check_output([*tmux, "capture-pane", "-peN"], text=True)
            subprocess.run([*tmux, "send-keys", "q"], check=True)
            return screen


def shapes(screen: str) -> list[str]:
    """Each word has its own place, so the columns line up in any font."""
    drawn: list[str] = []
    colour, modes = INK, set[str]()
    for row, line in enumerate(screen.splitlines()):
        x, y = float(MARGIN), MARGIN + row * CELL_HEIGHT
        for codes, text in re.findall(r"\x1b\[([\d;]*)m|(■+| +|[^\x1b ■]+)", line):
            if indexed := re.fullmatch(r"38;5;([0-7])|3([0-7])", codes):
                colour = COLOURS[int(indexed[1] or indexed[2])]
            elif not text:
                for code in codes.split(";"):
                    colour = INK if code in ("0", "39") else colour
                    modes = set() if code == "0" else modes | {code}
            width = len(text) * CELL_WIDTH
            place = f'x="{x:.1f}" width="{width + 0.6:.1f}" fill="{colour}"'
            if "■" in text:
                drawn.append(f'<rect {place} y="{y + 4}" height="{CELL_HEIGHT - 8}"/>')
            elif text and "7" in modes:
                drawn.append(f'<rect {place} y="{y}" height="{CELL_HEIGHT}"/>')
            if text.strip(" ■"):
                style = f'fill="{PAPER if "7" in modes else colour}"'
                style += ' font-weight="bold"' * ("1" in modes) + ' opacity="0.6"' * ("2" in modes)
                drawn.append(f'<text x="{x:.1f}" y="{y + 14}" {style}>{html.escape(text)}</text>')
            x += width
    return drawn


def main() -> None:
    size = f'width="{COLUMNS * CELL_WIDTH + 2 * MARGIN:.0f}" height="{ROWS * CELL_HEIGHT + 2 * MARGIN}"'
    font = 'font-family="DejaVu Sans Mono, Menlo, monospace" font-size="14"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
        f'<rect {size} rx="8" fill="{PAPER}"/>',
        *shapes(capture()),
        "</svg>\n",
    ]
    (HERE / "top.svg").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
