// The top of the page: what past runs have published, held and failed, and why a table is not built.

const INCIDENTS_ON_TOP = 5;
const RUN_OUTCOMES = {
  succeeded: ["succeeded", "blocks"], failed: ["failed", "nothing"], "broke-off": ["broke off", "nothing"], "not-ended": ["has not ended", "alerts"],
};
const INCIDENT_LEVELS = { error: ["error", "nothing"], warning: ["warning", "alerts"], cured: ["put right", "alerts"] };

const production = audit.production;
const stops = new Map(production.incidents.flatMap((incident) => incident.stopped.map((stop) => [stop.node, { ...stop, incident }])));

// Counted back from when the page was made, which its header says.
function age(time) {
  const minutes = Math.floor((new Date(audit.made_at) - new Date(time)) / 60000);
  if (minutes < 1) return "less than a minute";
  if (minutes < 120) return counted(minutes, "minute");
  return minutes < 2880 ? counted(Math.floor(minutes / 60), "hour") : counted(Math.floor(minutes / 1440), "day");
}

function lastPublished(id) {
  const time = production.published[id];
  const words = audit.readers_see[id]?.state === "rolled-back" ? "Its live version was built" : "Last published";
  return time ? `${words} ${age(time)} ago, on ${moment(time)}.` : "No known run has published it.";
}

const STATE_COLOURS = { held: "nothing", failing: "nothing", missing: "nothing", current: "blocks" };
const statePill = ({ state }) => pill(state.replace("-", " "), STATE_COLOURS[state] ?? "alerts");

// Only a table with which something is wrong has such a line.
function readersLine(id) {
  const seen = audit.readers_see[id];
  return seen && h("p", { class: "readers" }, statePill(seen), " ", seen.why);
}

function stopPill(stop) {
  const seen = audit.readers_see[stop.node];
  const also = seen && !["held", "waiting", "current"].includes(seen.state) && [" ", statePill(seen)];
  return [stop.incident.level === "cured" ? pill("waiting", "alerts") : pill(stop.state, "nothing"), also];
}

const hasTable = (id) => Boolean(nodes.get(id)?.relation);

function stoppedLine(stop) {
  return h("div", { class: "stopped" }, nodeLink(stop), " ", stopPill(stop), stop.partitions && ` for ${stop.partitions}`,
    stop.reads && [" because it reads ", nodeLink({ node: stop.reads })], hasTable(stop.node) && soft(lastPublished(stop.node)));
}

function incidentCells(incident) {
  return [
    [nodeLink(incident), " ", pill(...INCIDENT_LEVELS[incident.level]), ownerLine(incident.node)],
    [h("div", { class: "message" }, incident.why), incident.detail && soft(withCode(incident.detail))],
    incident.stopped.length ? several(incident.stopped.map((stop) => stops.get(stop.node)), stoppedLine, 6, "") : soft("None"),
  ];
}

const INCIDENT_TITLES = ["Where", "What happened", "Stopped tables"];

function affectedExposures() {
  const line = (item) => h("div", { class: "stopped" }, nodeLink(item), " depends on ", tableLinks(item.tables),
    item.built_at && soft(`The oldest table that it shows was built ${age(item.built_at)} ago, on ${moment(item.built_at)}.`),
    item.stale.map((text) => soft(text)), ownerLine(item.node));
  if (production.exposures.length) return [h("p", { class: "label" }, "Affected dashboards and other exposures"), h("div", { id: "affected" }, several(production.exposures, line, 6, ""))];
  return stops.size > 0 && h("p", { class: "soft" }, "No dashboard or other exposure in dbt depends on these tables.");
}

function productionPart() {
  const [latest] = production.runs;
  const { incidents } = production;
  return [
    h("p", { id: "latest" }, latest
      ? `The latest run was ${age(latest.time)} ago, on ${moment(latest.time)}. It published ${counted(latest.published, "table")}, held ${number(latest.held)} and failed on ${number(latest.failed)}.`
      : h("b", {}, production.verdict)),
    production.notes.map((note) => h("p", { class: "soft" }, withCode(note))),
    incidents.length > 0 && table(INCIDENT_TITLES, firstOf(incidents, INCIDENTS_ON_TOP).map(incidentCells), "stacked incidents"),
    !isPrinting && incidents.length > INCIDENTS_ON_TOP && h("p", {}, link(`See all ${number(incidents.length)} faults of past runs`, "problems")),
    affectedExposures(),
  ];
}

function latestRunsCard() {
  return production.runs.length > 0 && card("Latest runs",
    table(["Ended", "Outcome", "Published", "Held", "Failed", "Started by"], production.runs.map((run) => [
      [moment(run.time), soft(run.job)], pill(...RUN_OUTCOMES[run.outcome]), number(run.published), number(run.held), number(run.failed), starter(run),
    ]), "stacked brief"),
    h("p", {}, link("See every hold, waiver and override", "history")));
}

// Why past runs have stopped a table, and why the next one would.
function whyNotBuilt(id) {
  const because = (reads, cause) => reads
    ? [" because it reads ", nodeLink({ node: reads }), reads !== cause && [", which depends on ", nodeLink({ node: cause })], "."]
    : " because of a fault of its own.";
  const stop = stops.get(id), next = audit.held_because[id];
  const faults = next?.reads ? audit.problems.filter((problem) => problem.holds && problem.node === next.cause) : [];
  return [
    stop && h("div", { class: "why" }, stopPill(stop), ` since ${moment(stop.since)}`, stop.partitions && ` for ${stop.partitions}`, ",",
      because(stop.reads, stop.incident.node), messageOf(stop.incident.why), soft(withCode(stop.incident.detail))),
    next && h("div", { class: "why" }, pill("would not be built", "nothing"), because(next.reads, next.cause),
      faults.length > 0 && soft(`${labelOf(next.cause)}: ${[...new Set(faults.map((problem) => problem.title))].join(". ")}.`)),
  ];
}
