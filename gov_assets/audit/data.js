// The audit's data, linked up, and the questions that the views ask of it.

const audit = JSON.parse(document.getElementById("audit").textContent);

const nodes = new Map(audit.nodes.map((node) => [node.id, { ...node, edges: [], fields: new Map() }]));
const edges = audit.edges.map((edge) => ({ ...edge, from: nodes.get(edge.read), to: nodes.get(edge.reader) }));
for (const edge of edges) {
  edge.from.edges.push(edge);
  edge.to.edges.push(edge);
}
const denied = edges.filter((edge) => edge.state !== "admitted");
const held = new Set(audit.held);
const unmanaged = audit.unmanaged ?? [];

const labelOf = (id) => nodes.get(id)?.label ?? id ?? "the project";
const fieldName = (item) => labelOf(item.node) + (item.column ? `.${item.column}` : "");
const fieldAt = (item) => nodes.get(item.node)?.fields.get(item.column);

const fields = audit.paths.fields.map(([node, column]) => {
  const field = { node, column, label: fieldName({ node, column }), inputs: [], outputs: [], holdings: [], outlets: [] };
  nodes.get(node).fields.set(column, field);
  return field;
});
for (const [from, to, copied] of audit.paths.steps) {
  const step = { from: fields[from], to: fields[to], kind: copied ? "flow" : "computed" };
  step.from.outputs.push(step);
  step.to.inputs.push(step);
}

// One for each column and tag. `takers` are those that have the value from it.
const holdings = audit.inventory.map((item) => ({ ...item, field: fieldAt(item), takers: [] }));
for (const holding of holdings) holding.field?.holdings.push(holding);
for (const holding of holdings) {
  for (const input of holding.inputs) holdingAt(fieldAt(input), holding.tag)?.takers.push(holding);
}
// A hook's copy, or an exposure, with one holding for each tag that reaches it.
const outletHoldings = audit.outlets.flatMap((item) => {
  const outlet = { ...item, label: item.place + (item.column ? `.${item.column}` : "") };
  const sources = item.sources.map(fieldAt);
  for (const source of sources) source.outlets.push(outlet);
  const givers = sources.flatMap((source) => source.holdings).filter((holding) => holding.state !== "declassified");
  return [...new Set(givers.map((giver) => giver.tag))].map((tag) => {
    const own = givers.filter((giver) => giver.tag === tag);
    const holding = { ...outlet, outlet, tag, state: item.kind, is_planned: item.is_stopped, inputs: item.sources, origins: item.sources, takers: [] };
    for (const giver of own) giver.takers.push(holding);
    return holding;
  });
});
const tags = [...new Set(holdings.map((holding) => holding.tag).filter(Boolean))].sort();

const isUnprotected = (holding) => holding.protected === "no" && holding.state !== "declassified" && !holding.is_planned;

// The names that a value has had on its way here, so that "customers email" finds customers.contact.
function namesOf(holding) {
  return holding.names ??= [...new Set([...reachable([holding], giversOf), ...holding.origins].map((item) => item.column))].join(" ");
}

const giversOf = (holding) => holding.inputs.map((input) => holdingAt(fieldAt(input), holding.tag)).filter(Boolean);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return groups;
}

function holdingAt(field, tag) {
  return field?.holdings.find((holding) => holding.tag === tag);
}

// A Set's loop also visits what is added on the way.
function reachable(start, neighbours) {
  const found = new Set(start);
  for (const item of found) for (const next of neighbours(item)) found.add(next);
  return found;
}

// As `gov explain` tells it: the column stands for the fields inside it too.
function storyOf(field) {
  const prefix = `${field.column.toLowerCase()}.`;
  const start = [...nodes.get(field.node).fields.values()].filter((other) => `${other.column.toLowerCase()}.`.startsWith(prefix));
  const above = reachable(start, (item) => item.inputs.map((step) => step.from));
  const below = reachable(start, (item) => item.outputs.map((step) => step.to));
  const [givers, holders] = [above, below].map((side) => new Set([...side].map((item) => item.node)));
  const unknown = new Map();
  for (const [node, reason, into, taken, reads] of audit.paths.gaps) {
    const gives = into === null ? givers.has(node) : above.has(fields[into]);
    const takes = taken.some((number) => below.has(fields[number])) || reads.some((read) => holders.has(read));
    if ((gives || takes) && !unknown.has(node)) unknown.set(node, reason);
  }
  const steps = new Set([...[...above].reverse().flatMap((item) => item.inputs), ...[...below].flatMap((item) => item.outputs)]);
  return { start, below, fields: [...new Set([...above, ...below])], steps: [...steps], unknown };
}

// From each origin, the shortest way to the column.
function chainsOf(holding) {
  const onward = new Map([[holding.field, null]]);
  for (const field of onward.keys()) {
    for (const input of (holdingAt(field, holding.tag)?.inputs ?? []).map(fieldAt)) {
      if (!onward.has(input)) onward.set(input, field);
    }
  }
  return holding.origins.map((origin) => {
    const chain = [];
    for (let field = fieldAt(origin); field; field = onward.get(field)) chain.push(field);
    return onward.has(chain[0]) ? chain : [origin, holding];
  });
}

