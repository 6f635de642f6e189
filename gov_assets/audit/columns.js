// Where sensitive data is: the list of columns, and one column's paths.

const COLUMN_FILTERS = new Map([
  ["", ["Protected or not", () => true]],
  ["sensitive", ["In tables and their copies", (item) => (item.column || item.outlet) && !["declassified", "exposure", "unmanaged"].includes(item.state)]],
  ["no", ["Not protected", isUnprotected]],
  ["unknown", ["Unknown", (item) => item.protected === "unknown"]],
  ["yes", ["Protected", (item) => item.protected === "yes"]],
  ["declassified", ["Declassified", (item) => item.state === "declassified"]],
  ["untraced", ["Cannot be analysed", (item) => item.state === "unknown"]],
  ["outside", ["Outside the project's tables", (item) => item.outlet || item.table]],
]);

const leafOf = (column) => column.split(".").at(-1).toLowerCase();
const holdingsByLeaf = grouped(holdings.filter((holding) => holding.field && holding.state !== "declassified"), (holding) => leafOf(holding.column));

// Each column of a table outside dbt that is tagged, or named like a tagged one. It counts as a copy of the model whose
// rows the table keeps, or else of the first columns that have that name.
const unmanagedHoldings = unmanaged.flatMap(({ table: name, columns, copy_of: model, note }) => columns.flatMap((item) => (item.tags.length ? item.tags : [""]).flatMap((tag) => {
  const like = leafOf(item.like ?? item.column), namesakes = (holdingsByLeaf.get(like) ?? []).filter((other) => !tag || other.tag === tag);
  const own = namesakes.filter((other) => other.node === model);
  const givers = own.length ? own : namesakes.filter((other) => !other.inputs.some((input) => leafOf(input.column) === like));
  const holding = {
    table: name, label: `${name}.${item.column}`, column: item.column, like, tag, state: own.length ? "kept" : "unmanaged", protected: "unknown",
    why: own.length ? note : `No node makes this table. ${item.why} ${note}`, inputs: givers, origins: own, takers: [],
  };
  for (const giver of own.length ? own : namesakes) giver.takers.push(holding);
  return holding;
})));
const everyHolding = [...holdings, ...outletHoldings, ...unmanagedHoldings];

// A column with two tags is one column.
const byColumn = (items) => [...grouped(items, (item) => `${item.node} ${item.label ?? item.column}`).values()];

// Every place that holds the same value: the columns that it comes from, and all that take it from those.
// Of a column that mixes several values, only the inputs that are `wanted` are followed.
function withAllCopies(start, wanted) {
  const above = reachable(start, (holding) => {
    const givers = holding.state === "unmanaged" ? [] : giversOf(holding);
    return givers.length === 1 && holding.state !== "unknown" ? givers : givers.filter(wanted);
  });
  return [...reachable(above, (holding) => holding.takers)];
}

const urgency = (holding) => ({ missing: 0, copy: 1, unknown: 1, exposure: 3, kept: 3, unmanaged: 4 })[holding.state] ?? 2;
const holdingAddress = (holding) => holding.table ? address("unmanaged", { q: holding.table }) : address("graph", { node: holding.node });

function holdingLink(holding) {
  if (holding.label) return h("a", { href: holdingAddress(holding) }, holding.label);
  return holding.column ? fieldLink(holding) : [nodeLink(holding), soft("any column")];
}

function originsOf(holding) {
  if (holding.state === "unmanaged") return soft("Not known.");
  if (holding.inputs.length) return several(holding.origins, fieldLink, 3);
  return soft(["declassified", "unknown"].includes(holding.state) ? "No tagged column is known." : "It starts here.");
}

const COLUMN_TITLES = ["Column", "Tag", "Protection", "Comes from", "Owner"];

// `alike` are one column's holdings, the most urgent first.
function columnCells(alike) {
  const [first] = alike, origins = [...new Map(alike.flatMap((item) => item.origins).map((item) => [fieldName(item), item])).values()];
  return [holdingLink(first), [...new Set(alike.map((item) => item.tag))].join(", "),
    [...grouped(alike, (item) => item.why).values()].map(([item]) => [protectionPill(item), soft(item.why)]),
    originsOf({ ...first, origins }), nodes.get(first.node)?.owner ?? soft("none")];
}

function tagsView(state) {
  const [, isWanted] = COLUMN_FILTERS.get(state.only) ?? COLUMN_FILTERS.get("");
  const text = (holding) => `${holding.label ?? fieldName(holding)} ${holding.tag} ${holding.state} ${namesOf(holding)}`;
  const find = (query) => {
    // A value is looked for under every later name too. With a selection, its origin may not be listed.
    const named = new Set([...matching(everyHolding, text, query), ...matching(holdings, (item) => item.origins.map(fieldName).join(" "), query)]);
    const words = query.split(/[\s,.]+/).filter(Boolean);
    const isNamed = (giver) => words.some((word) => matching([giver], namesOf, word).length);
    const found = filtered(words.length ? withAllCopies(named, isNamed) : everyHolding, state, ["tag"]);
    return byColumn(found.filter(isWanted).sort((a, b) => urgency(a) - urgency(b)));
  };
  return listing(state, {
    titles: COLUMN_TITLES,
    cells: columnCells,
    find,
    controls: [choice(state, "tag", "Tag", [["", "Every tag"], ...tags.map((name) => [name, name])]),
      choice(state, "only", "Protection", [...COLUMN_FILTERS].map(([key, [title]]) => [key, title])),
      tags.length > 0 && (state.tag || tags.length === 1) && link("Draw its flow", "graph", { show: `tag:${state.tag ?? tags[0]}` })],
    note: h("p", { class: "soft" }, "A search also finds a column's source and all its copies, whatever they are called: in models, by hooks, in kept tables and outside dbt. It lists the exposures that read them, too."),
  });
}

function columnView(state) {
  const field = fieldAt(state);
  if (!field?.holdings.length) return card("This audit has no such column", link("See all sensitive columns", "tags"));
  const story = storyOf(field);
  const chain = (steps) => h("div", { class: "chain" }, joined(steps.map(fieldLink), " → "));
  const exits = [...story.below].flatMap((from) => from.outlets.map((to) => ({ from, to, kind: to.is_stopped ? "denied" : "outlet" })));
  const outlets = [...new Set(exits.map((exit) => exit.to))];
  const everywhere = withAllCopies(story.start.flatMap((item) => item.holdings), () => true);
  const [drawn, own] = [new Set(story.fields), new Set(outlets)];
  const elsewhere = byColumn(everywhere.filter((item) => !drawn.has(item.field) && !own.has(item.outlet)));
  const others = elsewhere.map(([item]) => item).filter((item) => item.table && item.inputs.some((giver) => drawn.has(giver.field)));
  for (const to of others) exits.push(...to.inputs.filter((giver) => drawn.has(giver.field)).map((giver) => ({ from: giver.field, to, kind: "outlet" })));
  const { svg, buttons } = drawing("The column's paths", [...story.fields, ...outlets, ...others], [...story.steps, ...exits], (item) => !item.holdings ? {
    href: holdingAddress(item), classes: ["outside"],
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
      [[holdingLink(outlet), ownerLine(outlet.node)], several(outlet.sources, fieldLink), outlet.why]))),
    elsewhere.length > 0 && card("Other places that hold the same value, or may", h("div", { id: "elsewhere" }, table(COLUMN_TITLES, firstOf(elsewhere, PAGE_SIZE).map(columnCells))),
      !isPrinting && elsewhere.length > PAGE_SIZE && link(`See all ${number(elsewhere.length)} and the rest`, "tags", { q: field.label })),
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

