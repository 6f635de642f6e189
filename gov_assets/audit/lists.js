// The searchable lists.

const filtered = (items, state, keys) => items.filter((item) => keys.every((key) => !state[key] || state[key] === item[key]));

// With `node`, it says why that table is not built, and lists only the faults that stop it.
function problemsView(state) {
  const levels = [["", "Everything"], ["error", "Errors"], ["warning", "Warnings"], ["waived", "Let through"]];
  const text = (item) => `${fieldName(item)} ${item.code} ${item.title} ${item.message} ${nodes.get(item.node)?.owner ?? ""}`;
  const chosen = nodes.get(state.node);
  const above = chosen && reachable([chosen], (node) => node.edges.filter((edge) => edge.to === node).map((edge) => edge.from));
  const stopsIt = (item) => item.holds && (above.has(nodes.get(item.node)) || item.node === audit.held_because[chosen.id]?.cause);
  const problems = chosen ? audit.problems.filter(stopsIt) : audit.problems;
  return [
    chosen ? card(`Why ${chosen.label} is not built`, whyNotBuilt(chosen.id), h("p", {}, link("See all problems", "problems")))
      : production.incidents.length > 0 && card("What past runs have left", table(INCIDENT_TITLES, production.incidents.map(incidentCells), "stacked incidents")),
    (!chosen || problems.length > 0) && listing(state, {
      titles: PROBLEM_TITLES,
      cells: problemCells,
      find: (query) => matching(filtered(problems, state, ["level"]), text, query),
      controls: choice(state, "level", "Level", levels),
      note: h("h2", {}, "What the rules find now"),
    }),
  ];
}

function unmanagedView(state) {
  const columnLine = (item) => h("div", {}, h("b", {}, item.column), " ", item.tags.map((tag) => [pill(tag, "tag"), " "]), soft(item.why));
  const unknown = audit.skipped.find((item) => item.check === "audit" && item.what.startsWith("the tables"));
  return listing(state, {
    titles: ["Table", "Columns that may be sensitive", "Note"],
    cells: (item) => [[item.table, item.is_view && soft("a view")], item.columns.length ? several(item.columns, columnLine, 5, "") : soft("None found"), item.note],
    find: (query) => matching(unmanaged, (item) => `${item.table} ${item.columns.map((column) => `${column.column} ${column.tags}`)}`, query),
    note: audit.unmanaged
      ? h("p", { class: "soft" }, "These are in the project's schemas, and no model, seed, snapshot or source stands for them. ",
        "dbt leaves a table behind when its model is renamed or deleted. The audit drops nothing, and reads no rows.")
      : h("p", { class: "partial" }, `The warehouse's tables were not listed: ${unknown?.reason ?? "there was no connection"}.`),
  });
}

function safeguardsView(state) {
  const kinds = Object.keys(audit.summary.safeguards).map((kind) => [kind, sentence(kind)]);
  const text = (item) => `${fieldName(item)} ${item.kind} ${item.name} ${item.receivers}`;
  return listing(state, {
    titles: ["On", "Safeguard", "When broken", "How"],
    cells: (item) => [fieldLink(item), `${sentence(item.kind)}: ${item.name}`, outcomePill(item),
      [item.detail, item.receivers.length > 0 && soft(`Heard by ${item.receivers.join(", ")}`), toDo(item.remedy)]],
    find: (query) => matching(filtered(audit.safeguards, state, ["kind", "outcome"]), text, query),
    controls: [choice(state, "kind", "Safeguard", [["", "Every safeguard"], ...kinds]),
      choice(state, "outcome", "Outcome", [["", "Every outcome"], ...Object.entries(OUTCOMES)])],
  });
}

function flagsView(state) {
  const kinds = new Map(Object.entries(audit.summary.flags));
  const options = [...kinds].map(([code, flag]) => [code, `${flag.title} (${number(flag.count)})`]);
  const text = (flag) => `${fieldName(flag)} ${flag.code} ${kinds.get(flag.code).title} ${flag.message} ${flag.path}`;
  return listing(state, {
    titles: ["On", "Weak spot", "Why"],
    cells: (flag) => [[fieldLink(flag), place(flag)], link(kinds.get(flag.code).title, "flags", { code: flag.code }), flag.message],
    find: (query) => matching(filtered(audit.flags, state, ["code"]), text, query),
    controls: choice(state, "code", "Weak spot", [["", "Every weak spot"], ...options]),
    note: toDo(kinds.get(state.code)?.help),
  });
}

function deniedView(state) {
  return listing(state, {
    titles: ["Reader", "Reads", "Effect", "Why"],
    cells: (edge) => [[nodeLink({ node: edge.reader }), place(edge)], nodeLink({ node: edge.read }), edgePill(edge), messageOf(edge.message ?? "")],
    find: (query) => matching(denied, (edge) => `${edge.to.label} ${edge.from.label} ${READ_STATES[edge.state]}`, query),
    controls: link("Draw them", "graph", { show: "denied" }),
  });
}

// The sentence names only the first few.
function readersOf(node) {
  const names = audit.audiences[node.audience].filter((name) => name !== node.label);
  const isCut = / and [\d,]+ more\./.test(node.who_may_read);
  return [h("div", {}, node.who_may_read), isCut && onRequest(`All ${number(names.length)}`, () => names.join(", "))];
}

function peopleOf({ people }) {
  if (!people) return soft("It has no table.");
  const source = people.is_live ? "As the warehouse says." : "As declared. The warehouse has not confirmed it, so there may be more.";
  return [people.names.length ? several(people.names, (name) => name, 8) : "Nobody is named", soft(source)];
}

const knowsPeople = audit.nodes.some((node) => node.people);
const NO_PEOPLE = "Which people can query a table was not evaluated. That needs an access section in governance.yml.";

function readersView(state) {
  const readable = [...nodes.values()].filter((node) => node.audience !== null).sort((a, b) => (a.label > b.label) - (a.label < b.label));
  const text = (node) => `${node.label} ${node.owner ?? ""} ${node.people?.names ?? ""} ${[...node.fields.values()].flatMap((field) => field.holdings.map(namesOf))}`;
  return listing(state, {
    titles: ["Table", "Owner", "Models and dashboards that may read it", ...knowsPeople ? ["People who can query it"] : []],
    cells: (node) => [nodeLink({ node: node.id }), node.owner ?? soft("none"), readersOf(node), ...knowsPeople ? [peopleOf(node)] : []],
    find: (query) => matching(readable, text, query),
    note: h("p", { class: "soft" }, "These rules are for models, snapshots and exposures. By default, dbt's tests and analyses may read any table. ", !knowsPeople && NO_PEOPLE),
  });
}

