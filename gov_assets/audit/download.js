// The record of a period as a file, with the columns of `gov history --format csv`.

const CSV_HEADER = ["time", "run", "project", "target", "by", "kind", "node", "column", "code", "message", "reason", "expires", "node_id", "related_id"];

// A cell that a spreadsheet would run as a formula gets a quote in front, and so stays text.
function csvCell(value) {
  const text = String(value ?? "").replace(/^(?=[\t\r]|\s*[=+\-@])/, "'");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// Every event, whatever the list is filtered by. What cannot be read is a row too, or the file would pass for complete.
function historyRows(period) {
  const rows = timeline.unreadable.filter(({ time }) => !time || isWithin(period, time))
    .map(({ time, run, problem }) => ({ time, run, kind: "unreadable", message: problem }));
  for (const entry of timeline.entries) {
    const names = entry.nodes.length ? entry.nodes.map((place) => timeline.names[place]) : [[]];
    const runs = entry.runs.flatMap(([first, last]) => timeline.runs.slice(first, last + 1)).filter(({ time }) => isWithin(period, time));
    for (const { time, id, by } of runs) {
      for (const [node_id, node] of names) {
        rows.push({ ...entry, time, run: id, project: audit.project, target: audit.target, by, node, node_id, related_id: entry.related });
      }
    }
  }
  return rows.sort((a, b) => Date.parse(a.time ?? 0) - Date.parse(b.time ?? 0));
}

function downloadButton(period) {
  const onclick = () => {
    const lines = [CSV_HEADER, ...historyRows(period).map((item) => CSV_HEADER.map((name) => item[name]))];
    const file = new Blob(lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`), { type: "text/csv" });
    const parts = [audit.selection.length && "partial", "history", audit.project, audit.target, period.from && `from-${period.from}`, period.to && `to-${period.to}`];
    h("a", { href: URL.createObjectURL(file), download: `${parts.filter(Boolean).join("-")}.csv` }).click();
  };
  return h("button", { onclick }, "Download this period as CSV");
}
