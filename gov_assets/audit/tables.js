// The graph of tables, and all that is known about one of them.

const NEIGHBOURS_SHOWN = 60;
// By name: the tables and files outside the project that the flow of a tag reaches.
const outsideBoxes = new Map();

function edgesShown(show) {
  if (show.startsWith("tag:")) {
    const pairs = new Map();
    for (const holding of holdings.filter((entry) => entry.tag === show.slice(4))) {
      for (const input of holding.inputs.filter((entry) => entry.node !== holding.node)) {
        pairs.set(`${input.node} ${holding.node}`, { from: nodes.get(input.node), to: nodes.get(holding.node), kind: "flow" });
      }
    }
    for (const { node, sources } of outletHoldings.filter((entry) => entry.tag === show.slice(4) && entry.kind === "exposure")) {
      pairs.set(`${sources[0].node} ${node}`, { from: nodes.get(sources[0].node), to: nodes.get(node), kind: "outlet" });
    }
    for (const holding of [...outletHoldings, ...unmanagedHoldings].filter((entry) => entry.tag === show.slice(4) && entry.kind !== "exposure")) {
      const name = holding.table ?? holding.place;
      if (!outsideBoxes.has(name)) outsideBoxes.set(name, { id: name, label: name, kind: "outside", href: holdingAddress(holding) });
      for (const { node } of holding.inputs) pairs.set(`${node} ${name}`, { from: nodes.get(node), to: outsideBoxes.get(name), kind: "outlet" });
    }
    return [...pairs.values()].filter((edge) => edge.from && edge.to);
  }
  return (show === "denied" ? denied : edges)
    .map((edge) => ({ ...edge, kind: { admitted: "plain", denied: "denied" }[edge.state] ?? "waived" }));
}

// Direct neighbours always; further ancestors and descendants for as long as the picture stays readable.
function around(chosen, candidates) {
  const found = new Set([chosen]);
  let above = new Set([chosen]), below = new Set([chosen]);
  for (let step = 0; above.size + below.size; step += 1) {
    above = new Set(candidates.filter((edge) => above.has(edge.to) && !found.has(edge.from)).map((edge) => edge.from));
    below = new Set(candidates.filter((edge) => below.has(edge.from) && !found.has(edge.to)).map((edge) => edge.to));
    if (step && (found.size + above.size + below.size > NEIGHBOURS_SHOWN || (step > 1 && found.size > 12))) break;
    for (const node of [...above, ...below]) found.add(node);
  }
  return found;
}

function details(node) {
  const section = (title, items) => items.length > 0 && [h("h3", {}, title), bullets(items)];
  const own = (items) => items.filter((item) => item.node === node.id);
  const neighbours = (side, other) => node.edges.filter((edge) => edge[side] === node).map((edge) =>
    [nodeLink({ node: edge[other].id }), " ", edge.state !== "admitted" && edgePill(edge)]);
  const isReadable = node.audience !== null;
  return [
    h("h2", {}, node.label),
    soft([node.kind, node.group && `group ${node.group}`, node.relation].filter(Boolean).join(" · ")), place(node),
    h("p", {}, `Owner: ${node.owner ?? "none"}`), h("p", { class: "message" }, node.description),
    production.runs.length > 0 && node.kind !== "source" && node.relation && h("p", {}, lastPublished(node.id)),
    readersLine(node.id),
    (held.has(node.id) || stops.has(node.id)) && [whyNotBuilt(node.id), h("p", {}, link("See why", "problems", { node: node.id }))],
    section("Affected by", (production.exposures.find((item) => item.node === node.id)?.tables ?? []).map((id) =>
      stops.has(id) ? stoppedLine(stops.get(id)) : [nodeLink({ node: id }), readersLine(id) ?? ", which has a fault"])),
    section("What past runs have left", own(production.incidents).filter((item) => item !== stops.get(node.id)?.incident).map((item) =>
      [pill(...INCIDENT_LEVELS[item.level]), messageOf(item.why), soft(withCode(item.detail))])),
    section("What is wrong", own(audit.problems).map((problem) => [problemPill(problem), problemText(problem)])),
    isReadable && section("Who may read it", [readersOf(node),
      onRequest("The rules as they are written", () => bullets(node.rules))]),
    isReadable && section("People who can query it", [knowsPeople ? peopleOf(node) : soft(NO_PEOPLE)]),
    section("Sensitive columns", own(holdings).map((holding) =>
      [protectionPill(holding), " ", holding.column ? fieldLink(holding) : "any column", holding.tag && `: ${holding.tag}`, soft(holding.why)])),
    section(node.kind === "exposure" ? "Sensitive columns that it can show" : "Copies that it makes", own(audit.outlets).map((outlet) =>
      [several(outlet.sources, fieldLink), outlet.kind === "copy" && [` → ${outlet.place}`, soft(outlet.why)]])),
    section("Safeguards", own(audit.safeguards).map((item) => [outcomePill(item), ` ${sentence(item.kind)}: ${item.name}`,
      item.column && ` on ${item.column}`, item.remedy && [soft(item.detail), toDo(item.remedy)]])),
    section("Weak spots", own(audit.flags).map((flag) => [h("b", {}, audit.summary.flags[flag.code].title, ". "), flag.message])),
    section("Not evaluated", audit.skipped.filter((item) => item.nodes.includes(node.id)).map((item) => sentence(item.what))),
    section("Reads", neighbours("to", "from")), section("Read by", neighbours("from", "to")),
  ];
}

function legend() {
  return [h("h2", {}, "The graph"),
    h("p", {}, "Each arrow points from a table to its reader. Choose a table, or find one by name, to see its readers and safeguards."),
    h("p", {}, "Drag or use the arrow keys to move, and scroll to zoom. Point at a table to pick out its own lines."), h("h3", {}, "Colours"),
    h("p", {}, pill("red", "nothing"), " a table that has an error or is held, or a read that is blocked"),
    h("p", {}, pill("dashed", "alerts"), " a read without permission that is let through"),
    h("p", {}, pill("purple", "tag"), " holds sensitive data, or may")];
}

function graphView(state) {
  const show = state.show ?? "all";
  const chosen = nodes.get(state.node);
  const candidates = edgesShown(show);
  const tagged = holdings.filter((holding) => !show.startsWith("tag:") || holding.tag === show.slice(4));
  const nodesOf = (items) => new Set(items.map((item) => nodes.get(item.node)));
  const holders = nodesOf(tagged.filter((holding) => holding.state !== "declassified"));
  const faulty = nodesOf([...tagged.filter((item) => item.state === "missing"), ...audit.problems.filter((item) => item.level === "error"),
    ...stops.values(), ...production.incidents.filter((item) => item.level === "error")]);
  const everything = show === "all" ? nodes.values() : show === "denied" ? denied.flatMap((edge) => [edge.from, edge.to]) : [...nodesOf(tagged), ...candidates.map((edge) => edge.to)];
  const shown = chosen ? around(chosen, candidates) : new Set(everything);
  const arrows = candidates.filter((edge) => shown.has(edge.from) && shown.has(edge.to));
  const { svg, buttons } = drawing("The project's graph", [...shown], arrows, (node) => ({
    href: node.href ?? address("graph", { node: node.id, show }),
    classes: [node.kind, holders.has(node) && "tagged", faulty.has(node) && "faulty", node === chosen && "chosen"],
  }));
  const onchange = (event) => {
    const name = event.target.value.trim().toLowerCase();
    const named = matching(audit.nodes, (node) => node.label, name);
    const found = named.find((node) => node.label.toLowerCase() === name) ?? named[0];
    const [column] = matching(holdings.filter((item) => item.field), (item) => `${fieldName(item)} ${namesOf(item)}`, name);
    if (found) location.hash = address("graph", name ? { node: found.id, show } : { show });
    else if (column) location.hash = address("column", { node: column.node, column: column.column });
    else status.textContent = "No table has that name";
    // Back returns to this very element.
    if (found || column) event.target.value = chosen?.label ?? "";
  };
  const status = h("span", { class: "soft", role: "status" }, `${number([...shown].filter((node) => !node.href).length)} of ${number(nodes.size)} shown`);
  const finder = { id: "finder", type: "search", list: "names", placeholder: "Find a table", "aria-label": "Find a table" };
  return [
    h("div", { class: "controls" }, h("input", { ...finder, value: chosen?.label ?? "", onchange }),
      choice(state, "show", "Reads", [["all", "All reads"], ["denied", "Reads without permission"], ...tags.map((tag) => [`tag:${tag}`, `Flow of ${tag}`])]),
      buttons, status, chosen && link("Show all", "graph", { show })),
    h("div", { class: "graph" }, h("aside", { class: "card" }, chosen ? details(chosen) : legend()), svg),
  ];
}

