// Every hold, waiver and override of a period.

const timeline = audit.timeline;
// By kind of event: its name, its colour, and the filter that shows it.
const EVENT_KINDS = {
  held: ["held", "nothing", "holds"], "would-hold": ["would have been held", "alerts", "holds"],
  waiver: ["waiver", "alerts", "waivers"], baseline: ["baseline", "soft", "baseline"], override: ["override", "alerts", "overrides"],
  warning: ["warning", "alerts", "warnings"], rollback: ["rollback", "alerts", "overrides"],
  failed: ["failed", "nothing", "failures"], error: ["error", "nothing", "failures"], unfinished: ["unfinished", "nothing", "failures"],
};
const EVENT_FILTERS = [["", "Everything but the baseline"], ["holds", "Holds"], ["waivers", "Waivers"], ["overrides", "Overrides"],
  ["failures", "Errors and failures"], ["warnings", "Warnings"], ["baseline", "Let through by the baseline"]];

const dayOf = (time) => new Date(time).toISOString().slice(0, 10);
const isWithin = (period, time) => time.slice(0, 10) >= (period.from || "0") && time.slice(0, 10) <= (period.to || "9");

// The periods that auditors ask for, as first and last day.
function periods() {
  const now = new Date(audit.made_at), year = now.getUTCFullYear(), quarter = now.getUTCMonth() - now.getUTCMonth() % 3;
  const months = (first, count) => [dayOf(Date.UTC(year, first, 1)), dayOf(Date.UTC(year, first + count, 0))];
  const days = (count) => [dayOf(now - (count - 1) * 86400000), dayOf(now)];
  return [["All time", "", ""], ["Last 7 days", ...days(7)], ["Last 30 days", ...days(30)], ["This quarter", ...months(quarter, 3)],
    ["Last quarter", ...months(quarter - 3, 3)], ["This year", ...months(0, 12)], ["Last year", ...months(-12, 12)]];
}

// They change the list in place: a date field that is replaced while somebody types would lose their place in it.
function periodControls(state, refresh) {
  const known = periods();
  const nameThePeriod = () => {
    const place = known.findIndex(([, from, to]) => from === (state.from ?? "") && to === (state.to ?? ""));
    select.selectedIndex = place < 0 ? known.length : place;
  };
  const inputs = ["from", "to"].map((key) => h("input", {
    id: key, type: "date", value: state[key] ?? "", onchange: (event) => { state[key] = event.target.value; nameThePeriod(); refresh(); },
  }));
  const onchange = () => {
    [, state.from, state.to] = known[select.selectedIndex];
    [inputs[0].value, inputs[1].value] = [state.from, state.to];
    refresh();
  };
  const select = h("select", { "aria-label": "Period", onchange }, known.map(([name]) => h("option", {}, name)), h("option", { disabled: "" }, "Chosen days"));
  nameThePeriod();
  return [select, h("label", {}, "From ", inputs[0]), h("label", {}, "To ", inputs[1])];
}

function historyCells({ entry, runs }) {
  const [last, first] = [runs[0], runs.at(-1)];
  const runLine = (run) => soft(`${moment(run.time)}, ${starter(run)}, run ${run.id}`);
  const name = (place) => {
    const [node, label] = timeline.names[place];
    return nodes.has(node) ? nodeLink({ node, column: entry.column }) : label + (entry.column ? `.${entry.column}` : "");
  };
  return [
    [h("time", {}, moment(last.time)), runs.length > 1 && soft(h("time", {}, `first ${moment(first.time)}`)), onRequest(counted(runs.length, "run"), () => runs.map(runLine))],
    pill(...EVENT_KINDS[entry.kind]),
    entry.nodes.length ? several(entry.nodes, name, 8) : soft("The whole run"),
    several([...new Set(runs.map(starter))], (by) => by, 3),
    [entry.reason && entry.kind !== "baseline" && h("div", {}, h("b", {}, "Reason: "), entry.reason, entry.expires && ` (until ${entry.expires})`),
      messageOf(entry.message)],
  ];
}

function historyView(state) {
  const extent = h("p", { id: "extent" });
  const find = (query) => {
    const isInPeriod = timeline.runs.map(({ time }) => isWithin(state, time));
    extent.textContent = !timeline.runs.length ? production.verdict
      : state.from && state.to && state.from > state.to ? "The period ends before it starts."
        : `${counted(isInPeriod.filter(Boolean).length, "run")} in this period. The record starts on ${moment(timeline.runs[0].time)}.`;
    const rows = [];
    for (const entry of timeline.entries) {
      const filter = EVENT_KINDS[entry.kind][2], runs = [];
      if (state.kind ? filter !== state.kind : filter === "baseline") continue;
      for (const [first, last] of entry.runs) for (let place = first; place <= last; place += 1) if (isInPeriod[place]) runs.push(timeline.runs[place]);
      if (runs.length) rows.push({ entry, runs: runs.reverse() });
    }
    const text = ({ entry, runs }) => [EVENT_KINDS[entry.kind][0], entry.nodes.map((place) => timeline.names[place][1]), entry.column,
      entry.message, entry.reason, ...new Set(runs.map(starter))].join(" ");
    // The latest first. Within a run, what is new comes before what every run has.
    return matching(rows, text, query).sort((a, b) => Date.parse(b.runs[0].time) - Date.parse(a.runs[0].time) || a.runs.length - b.runs.length);
  };
  return listing(state, {
    titles: ["When", "What", "On", "Run started by", "Why"],
    cells: historyCells,
    find,
    controls: (refresh) => [choice(state, "kind", "Kind of event", EVENT_FILTERS), periodControls(state, refresh), downloadButton(state)],
    note: [extent, timeline.unreadable.length > 0 && h("p", { class: "partial" }, `This is incomplete: ${counted(timeline.unreadable.length, "run report")} cannot be read.`),
      h("p", { class: "soft" }, "An event that several runs had is listed once. Who wrote a waiver is in the git history of governance.yml.")],
  });
}
