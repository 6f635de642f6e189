// Where sensitive data is: the list of columns, and one column's paths.

const COLUMN_FILTERS = new Map([
  ["", ["Protected or not", () => true]],
  ["no", ["Not protected", isUnprotected]],
  ["unknown", ["Unknown", (item) => item.protected === "unknown"]],
  ["yes", ["Protected", (item) => item.protected === "yes"]],
  ["declassified", ["Declassified", (item) => item.state === "declassified"]],
  ["untraced", ["Cannot be analysed", (item) => item.state === "unknown"]],
  ["outside", ["Outside the project's tables", (item) => item.outlet || item.state === "unmanaged"]],
]);

// Each column of a table outside dbt that is tagged, or named like a tagged one.
const unmanagedHoldings = unmanaged.flatMap(({ table: name, columns }) => columns.flatMap((item) => (item.tags.length ? item.tags : [""]).map((tag) => ({
  table: name, label: `${name}.${item.column}`, column: item.column, like: (item.like ?? item.column).toLowerCase(), tag, state: "unmanaged", protected: "unknown",
  why: `No node makes this table. ${item.why}`, inputs: [], origins: [], takers: [],
}))));
const everyHolding = [...holdings, ...outletHoldings, ...unmanagedHoldings];

const urgency = (holding) => ({ missing: 0, copy: 1, unknown: 1, exposure: 3, unmanaged: 4 })[holding.state] ?? 2;
const outletLink = (outlet) => link(outlet.label, "graph", { node: outlet.node });

function holdingLink(holding) {
  if (holding.outlet) return outletLink(holding.outlet);
  if (holding.table) return link(holding.label, "unmanaged", { q: holding.table });
  return holding.column ? fieldLink(holding) : [nodeLink(holding), soft("any column")];
}

function originsOf(holding) {
  if (holding.inputs.length) return several(holding.origins, fieldLink, 3);
  if (holding.table) return soft("Not known.");
  return soft(["declassified", "unknown"].includes(holding.state) ? "No tagged column is known." : "It starts here.");
}

function tagsView(state) {
  const [, isWanted] = COLUMN_FILTERS.get(state.only) ?? COLUMN_FILTERS.get("");
  const text = (holding) => `${holding.label ?? fieldName(holding)} ${holding.tag} ${holding.state} ${namesOf(holding)}`;
  const find = (query) => {
    // A value is looked for under every later name too. With a selection, its origin may not be listed.
    const named = new Set([...matching(everyHolding, text, query), ...matching(holdings, (item) => item.origins.map(fieldName).join(" "), query)]);
    // A table outside dbt may hold the value under any name that it has in the project.
    const names = new Set([...reachable(named, (holding) => holding.takers)].map((holding) => holding.column?.split(".").at(-1).toLowerCase()));
    for (const holding of unmanagedHoldings) if (names.has(holding.like)) named.add(holding);
    const found = filtered([...reachable(named, (holding) => holding.takers)], state, ["tag"]);
    return found.filter(isWanted).sort((a, b) => urgency(a) - urgency(b));
  };
  return listing(state, {
    titles: ["Column", "Tag", "Protection", "Comes from", "Owner"],
    cells: (holding) => [holdingLink(holding), holding.tag, [protectionPill(holding), soft(holding.why)], originsOf(holding),
      nodes.get(holding.node)?.owner ?? soft("none")],
    find,
    controls: [choice(state, "tag", "Tag", [["", "Every tag"], ...tags.map((name) => [name, name])]),
      choice(state, "only", "Protection", [...COLUMN_FILTERS].map(([key, [title]]) => [key, title])),
      tags.length > 0 && (state.tag || tags.length === 1) && link("Draw its flow", "graph", { show: `tag:${state.tag ?? tags[0]}` })],
    note: h("p", { class: "soft" }, "A search also finds a column's copies, whatever they are called, the exposures that read it, and tables outside dbt that may hold it."),
  });
}

function columnView(state) {
  const field = fieldAt(state);
  if (!field?.holdings.length) return card("This audit has no such column", link("See all sensitive columns", "tags"));
  const story = storyOf(field);
  const chain = (steps) => h("div", { class: "chain" }, joined(steps.map(fieldLink), " → "));
  const exits = [...story.below].flatMap((from) => from.outlets.map((to) => ({ from, to, kind: to.is_stopped ? "denied" : "outlet" })));
  const outlets = [...new Set(exits.map((exit) => exit.to))];
  const { svg, buttons } = drawing("The column's paths", [...story.fields, ...outlets], [...story.steps, ...exits], (item) => item.sources ? {
    href: address("graph", { node: item.node }), classes: ["outside"],
  } : ({
    href: item.holdings.length ? address("column", { node: item.node, column: item.column }) : address("graph", { node: item.node }),
    classes: [item.holdings.some((holding) => holding.state !== "declassified") && "tagged",
      item.holdings.some((holding) => holding.state === "missing") && "faulty", story.start.includes(item) && "chosen"],
  }));
  return [
    card(field.label, soft("A column of ", nodeLink({ node: field.node }), `. Owner: ${nodes.get(field.node).owner ?? "none"}`),
      table(["Tag", "Protection", "How the value gets here"], field.holdings.map((holding) => [holding.tag,
        [protectionPill(holding), soft(holding.why)], holding.inputs.length ? several(chainsOf(holding), chain, 5, "") : originsOf(holding)]))),
    outlets.length > 0 && card("Where it leaves the project's tables", table(["Where", "From", "How"], outlets.map((outlet) =>
      [[outletLink(outlet), ownerLine(outlet.node)], several(outlet.sources, fieldLink), outlet.why]))),
    story.unknown.size > 0 && card("Cannot be followed", soft("The value may have more sources, or go further."),
      h("div", { id: "gaps" }, several([...story.unknown], ([node, reason]) => h("div", {}, nodeLink({ node }), `: ${reason}`), 10, ""))),
    h("div", { class: "controls" }, buttons, h("span", { class: "soft" }, "A solid line is a copy, a dashed one is computed, and a dotted one leaves the project's tables. Drag to see more.")),
    h("div", { class: "paths" }, svg),
    listing(state, {
      titles: ["From", "Into", "How"],
      cells: (step) => [fieldLink(step.from), [fieldLink(step.to), " ", step.to.holdings.slice(0, 1).map(protectionPill)],
        `${step.to.holdings.some((holding) => holding.is_planned) ? "would be " : ""}${step.kind === "flow" ? "copied" : "computed"}`],
      find: (query) => matching(story.steps, (step) => `${step.from.label} ${step.to.label}`, query),
    }),
  ];
}

