"""How long a reader waits for a project's audit page, in Chromium: `python -m benchmarks.audit_page PROJECT`.

The page has a year of daily runs, which `gov audit` reads from a Dagster instance.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.year_of_runs import store_a_year
from tests.support.browser import browser_page

ROUNDS = 7
# Each gives the milliseconds until the frame after its change has been drawn.
DRAWN = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
OPEN = f"async () => {{ {DRAWN}; return performance.now(); }}"
GO = f"""async (hash) => {{
    const start = performance.now();
    await new Promise((done) => {{ addEventListener("hashchange", done, {{ once: true }}); location.hash = hash; }});
    {DRAWN};
    return performance.now() - start;
}}"""
TYPE = f"""async (text) => {{
    const start = performance.now(), search = document.getElementById("search");
    search.value = text;
    search.dispatchEvent(new Event("input"));
    {DRAWN};
    return performance.now() - start;
}}"""
WIDEST_COLUMN = """() => {
    const starts = holdings.filter((holding) => holding.field && !holding.inputs.length);
    const sizes = starts.map((holding) => storyOf(holding.field).fields.length);
    const { node, column } = starts[sizes.indexOf(Math.max(...sizes))];
    return [address("column", { node, column }), Math.max(...sizes), holdings.length];
}"""


def main(root: Path) -> None:
    file = root / "target" / "audit.html"
    command = [Path(sys.executable).with_name("gov"), "audit", "--offline", "--format", "html"]
    waits = defaultdict(list)
    with tempfile.TemporaryDirectory() as home:
        store_a_year(root, Path(home))
        # The first call fills the caches.
        for work, environ in (("", {}), ("without runs", {}), ("with the runs", {"DAGSTER_HOME": home})):
            start = time.perf_counter()
            done = subprocess.run(command, cwd=root, env=os.environ | environ, check=True, stdout=subprocess.PIPE)
            if work:
                waits[f"writing the page {work}"].append(1000 * (time.perf_counter() - start))
    file.write_bytes(done.stdout)
    with browser_page(offline=True) as page:
        for _ in range(ROUNDS):
            page.goto("about:blank")
            page.goto(file.as_uri())
            waits["opening the page"].append(page.evaluate(OPEN))
            for view in ("tags", "readers", "history", "safeguards"):
                waits[f"the view {view}"].append(page.evaluate(GO, f"#view={view}"))
                keys = [page.evaluate(TYPE, "email"[:length]) for length in range(1, 6)]
                waits[f"the slowest key of a search in {view}"].append(max(keys))
            runs = page.evaluate("timeline.runs.length")
            column, size, listed = page.evaluate(WIDEST_COLUMN)
            waits[f"the widest column's graph, of {size:,} columns"].append(page.evaluate(GO, column))
            waits["the whole project's graph"].append(page.evaluate(GO, "#view=graph"))
    print(f"\nThe audit page has {file.stat().st_size / 2**20:.1f} MiB, {runs} runs and {listed:,} sensitive columns.")
    for work, taken in waits.items():
        print(f"{work}: {statistics.median(taken):.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
