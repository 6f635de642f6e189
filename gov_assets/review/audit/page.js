// The audit's views. All state is in the address, so each view can be linked to. Data only ever becomes text nodes.
"use strict";

const audit = JSON.parse(document.getElementById("audit").textContent);
const OUTCOMES = ["blocks", "alerts", "nothing"];
const PAGE_SIZE = 100;
const NEIGHBOURS_SHOWN = 60;

const nodes = new Map(audit.nodes.map((node) => [node.id, { ...node, edges: [] }]));
const edges = audit.edges.map((edge) => ({ ...edge, from: nodes.get(edge.read), to: nodes.get(edge.reader) }));
for (const edge of edges) {
  edge.from.edges.push(edge);
  edge.to.edges.push(edge);
}
const denied = edges.filter((edge) => edge.state !== "admitted");
const tagged = new Map(audit.tagged.map((field) => [fieldKey(field.tag, field), field]));
const tags = [...new Set(audit.tagged.map((field) => field.tag))].sort();

function fieldKey(tag, field) {
  return JSON.stringify([tag, field.node, field.column]);
}

function h(name, attributes, ...children) {
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key, value);
  }
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

const number = (count) => count.toLocaleString("en");
const address = (view, state = {}) => `#${new URLSearchParams({ view, ...state })}`;
const link = (text, view, state) => h("a", { href: address(view, state) }, text);
const labelOf = (id) => nodes.get(id)?.label ?? id ?? "the project";
const fieldName = (item) => labelOf(item.node) + (item.column ? `.${item.column}` : "");
const nodeLink = (item) => nodes.has(item.node) ? link(fieldName(item), "graph", { node: item.node }) : fieldName(item);
const place = (item) => item.path ? h("span", { class: "soft" }, item.path, item.line && `:${item.line}`) : "";
const pill = (text, kind = text) => h("span", { class: `pill ${kind}` }, text);
const edgePill = (edge) => pill(edge.state, edge.state === "denied" ? "nothing" : "alerts");
const tagPill = (field) => pill(field.state, { missing: "nothing", declared: "blocks" }[field.state] ?? "soft");
const headRow = (titles) => h("thead", {}, h("tr", {}, titles.map((title) => h("th", {}, title))));
const row = (cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)));
const table = (titles, rows, kind = "") => h("table", { class: kind }, headRow(titles), h("tbody", {}, rows.map(row)));

function chainOf(field) {
  const chain = new Set();
  for (let step = field; step && !chain.has(step); step = tagged.get(fieldKey(field.tag, step.inputs[0] ?? {}))) {
    chain.add(step);
  }
  return [...chain].reverse().map(fieldName).join(" → ");
}

function choice(state, key, label, options) {
  const onchange = (event) => { location.hash = address(state.view, { ...state, [key]: event.target.value }); };
  const select = h("select", { "aria-label": label, onchange },
    options.map(([value, text]) => h("option", { value }, text)));
  select.value = state[key] ?? options[0][0];
  return select;
}

// A searchable table that draws only a page of its rows at a time.
function listing(items, { titles, cells, text, controls = [], note = "" }) {
  const body = h("tbody", {});
  const count = h("span", { class: "soft", role: "status" });
  const more = h("button", { onclick: () => extend() }, "Show more");
  let found = items;
  const extend = () => {
    body.append(...found.slice(body.rows.length, body.rows.length + PAGE_SIZE).map((item) => row(cells(item))));
    count.textContent = `${number(body.rows.length)} of ${number(found.length)} shown`;
    more.hidden = body.rows.length === found.length;
  };
  const oninput = (event) => {
    const words = event.target.value.toLowerCase().split(/\s+/);
    found = items.filter((item) => words.every((word) => text(item).toLowerCase().includes(word)));
    body.replaceChildren();
    extend();
  };
  extend();
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput });
  return [h("div", { class: "controls" }, search, controls, count),
    h("div", { class: "card" }, note, h("table", {}, headRow(titles), body), more)];
}

function summaryView() {
  const { safeguards, flags } = audit.summary;
  const total = (outcome) => Object.values(safeguards).reduce((sum, counts) => sum + counts[outcome], 0);
  const tile = (count, text, kind, view, state) =>
    h("a", { class: "card", href: address(view, state) }, h("b", { class: kind }, number(count)), text);
  const counted = (count, view, state) => count ? link(number(count), view, state) : h("span", { class: "soft" }, "–");
  const card = (title, content) => h("section", { class: "card" }, h("h2", {}, title), content);
  return [
    h("div", { class: "tiles" },
      tile(total("blocks"), "safeguards block", "blocks", "safeguards", { outcome: "blocks" }),
      tile(total("alerts"), "alert someone", "alerts", "safeguards", { outcome: "alerts" }),
      tile(total("nothing"), "do nothing", "nothing", "safeguards", { outcome: "nothing" }),
      tile(audit.flags.length, "flags", "", "flags"),
      tile(denied.length, "denied edges", denied.length ? "nothing" : "", "denied"),
      tile(audit.tagged.length, "columns hold a tag", "tag", "tags")),
    h("div", { class: "columns" },
      card("What happens when it is broken?", table(["Safeguard", "Blocks", "Alerts", "Nothing"],
        Object.entries(safeguards).map(([kind, counts]) => [link(kind, "safeguards", { kind }),
          ...OUTCOMES.map((outcome) => counted(counts[outcome], "safeguards", { kind, outcome }))]), "numbers")),
      card("What to look at", audit.flags.length ? table(["Flag", "Count"], Object.entries(flags).map(([code, flag]) => [
        [link(flag.title, "flags", { code }), h("div", { class: "soft" }, flag.help)], number(flag.count)]), "numbers")
        : "Nothing is flagged.")),
    audit.skipped.map((item) => h("p", { class: "soft" }, `Not evaluated: ${item.what} (${item.reason}).`)),
  ];
}

function safeguardsView(state) {
  const wanted = (item) => ["kind", "outcome"].every((key) => !state[key] || state[key] === item[key]);
  const kinds = Object.keys(audit.summary.safeguards).map((kind) => [kind, kind]);
  return listing(audit.safeguards.filter(wanted), {
    titles: ["On", "Safeguard", "When broken", "How"],
    cells: (item) => [nodeLink(item), `${item.kind}: ${item.name}`, pill(item.outcome),
      [item.detail, item.receivers.length > 0 && h("div", { class: "soft" }, `Heard by ${item.receivers.join(", ")}`)]],
    text: (item) => `${fieldName(item)} ${item.kind} ${item.name} ${item.receivers}`,
    controls: [choice(state, "kind", "Safeguard", [["", "Every safeguard"], ...kinds]),
      choice(state, "outcome", "Outcome", [["", "Every outcome"], ...OUTCOMES.map((name) => [name, name])])],
  });
}

function flagsView(state) {
  const kinds = audit.summary.flags;
  const options = Object.entries(kinds).map(([code, flag]) => [code, `${flag.title} (${number(flag.count)})`]);
  return listing(audit.flags.filter((flag) => !state.code || flag.code === state.code), {
    titles: ["On", "Flag", "Why", "Where"],
    cells: (flag) => [nodeLink(flag), link(kinds[flag.code].title, "flags", { code: flag.code }), flag.message, place(flag)],
    text: (flag) => `${fieldName(flag)} ${flag.code} ${flag.message} ${flag.path}`,
    controls: choice(state, "code", "Flag", [["", "Every flag"], ...options]),
    note: kinds[state.code] && h("p", {}, h("b", {}, "What to do: "), kinds[state.code].help),
  });
}

function deniedView() {
  return listing(denied, {
    titles: ["Reader", "Reads", "State", "Why", "Where"],
    cells: (edge) => [nodeLink({ node: edge.reader }), nodeLink({ node: edge.read }), edgePill(edge), edge.message, place(edge)],
    text: (edge) => `${edge.to.label} ${edge.from.label} ${edge.state}`,
    controls: link("Draw them", "graph", { show: "denied" }),
  });
}

function tagsView(state) {
  const tag = state.tag ?? tags[0];
  const missingFirst = (a, b) => (b.state === "missing") - (a.state === "missing");
  return listing(audit.tagged.filter((field) => field.tag === tag).sort(missingFirst), {
    titles: ["Column", "Tag", "Comes from"],
    cells: (field) => [link(fieldName(field), "graph", { node: field.node, show: `tag:${tag}` }), tagPill(field),
      field.inputs.length ? chainOf(field) : "It starts here."],
    text: (field) => `${fieldName(field)} ${field.state}`,
    controls: tags.length ? [choice(state, "tag", "Tag", tags.map((name) => [name, name])),
      link("Draw its flow", "graph", { show: `tag:${tag}` })] : [],
  });
}

function edgesShown(show) {
  if (show.startsWith("tag:")) {
    const pairs = new Map();
    for (const field of audit.tagged.filter((entry) => entry.tag === show.slice(4))) {
      for (const input of field.inputs.filter((entry) => entry.node !== field.node)) {
        pairs.set(`${input.node} ${field.node}`, { from: nodes.get(input.node), to: nodes.get(field.node), kind: "flow" });
      }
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
  const section = (title, items) => items.length > 0 && [h("h3", {}, title), h("ul", {}, items.map((item) => h("li", {}, item)))];
  const own = (items) => items.filter((item) => item.node === node.id);
  const neighbours = (side, other) => node.edges.filter((edge) => edge[side] === node).map((edge) =>
    [nodeLink({ node: edge[other].id }), " ", edge.state !== "admitted" && edgePill(edge)]);
  return [
    h("h2", {}, node.label),
    h("p", { class: "soft" }, [node.kind, node.group && `group ${node.group}`, node.relation].filter(Boolean).join(" · ")),
    h("p", {}, place(node)), h("p", {}, node.description),
    section("Who may read it", node.rules),
    section("Flags", own(audit.flags).map((flag) => [h("b", {}, audit.summary.flags[flag.code].title, ". "), flag.message])),
    section("Safeguards", own(audit.safeguards).map((item) =>
      [pill(item.outcome), ` ${item.kind}: ${item.name}`, item.column && ` on ${item.column}`])),
    section("Tagged columns", own(audit.tagged).map((field) =>
      [tagPill(field), ` ${field.column}: ${field.tag}`, field.inputs.length > 0 && h("div", { class: "soft" }, chainOf(field))])),
    section("Reads", neighbours("to", "from")), section("Read by", neighbours("from", "to")),
  ];
}

function legend() {
  return [h("h2", {}, "The graph"),
    h("p", {}, "Data flows from left to right. Click a node, or find one by name, to see its neighbours and safeguards."),
    h("p", {}, "Drag to move, and scroll to zoom."), h("h3", {}, "Colours"),
    h("p", {}, pill("red", "nothing"), " a denied edge, or a missing tag"),
    h("p", {}, pill("dashed", "alerts"), " denied, but only warned of or waived"),
    h("p", {}, pill("purple", "tag"), " holds or carries a policy tag")];
}

function graphView(state) {
  const show = state.show ?? "all";
  const chosen = nodes.get(state.node);
  const candidates = edgesShown(show);
  const fields = audit.tagged.filter((field) => !show.startsWith("tag:") || field.tag === show.slice(4));
  const holders = new Set(fields.map((field) => nodes.get(field.node)));
  const faulty = new Set([...fields.filter((field) => field.state === "missing").map((field) => nodes.get(field.node)),
    ...denied.filter((edge) => edge.state === "denied").map((edge) => edge.to)]);
  const everything = show === "all" ? nodes.values() : show === "denied" ? denied.flatMap((edge) => [edge.from, edge.to]) : holders;
  const shown = chosen ? around(chosen, candidates) : new Set(everything);
  const describe = (node) => ({
    href: address("graph", { node: node.id, show }),
    classes: [node.kind, holders.has(node) && "tagged", faulty.has(node) && "faulty", node === chosen && "chosen"].filter(Boolean).join(" "),
  });
  const svg = svgElement("svg", { class: "card", "aria-label": "The project's graph" });
  let drawing;
  queueMicrotask(() => {
    drawing = drawGraph(svg, [...shown], candidates.filter((edge) => shown.has(edge.from) && shown.has(edge.to)), describe);
  });
  const onchange = (event) => {
    const name = event.target.value.trim().toLowerCase();
    const matching = audit.nodes.filter((node) => node.label.toLowerCase().includes(name));
    const found = matching.find((node) => node.label.toLowerCase() === name) ?? matching[0];
    if (found) location.hash = address("graph", name ? { node: found.id, show } : { show });
    else status.textContent = "No node has that name";
  };
  const status = h("span", { class: "soft", role: "status" }, `${number(shown.size)} of ${number(nodes.size)} nodes`);
  return [
    h("div", { class: "controls" },
      h("input", { type: "search", list: "names", placeholder: "Find a node", "aria-label": "Find a node", onchange }),
      choice(state, "show", "Edges", [["all", "All edges"], ["denied", "Denied edges"], ...tags.map((tag) => [`tag:${tag}`, `Flow of ${tag}`])]),
      h("button", { onclick: () => drawing.zoom(1.6), "aria-label": "Zoom in" }, "+"),
      h("button", { onclick: () => drawing.zoom(1 / 1.6), "aria-label": "Zoom out" }, "−"),
      h("button", { onclick: () => drawing.fit() }, "Fit"), status, chosen && link("Show all", "graph", { show })),
    h("div", { class: "graph" }, svg, h("aside", { class: "card" }, chosen ? details(chosen) : legend())),
  ];
}

const VIEWS = new Map([
  ["summary", ["Summary", summaryView]], ["safeguards", ["Safeguards", safeguardsView]], ["flags", ["Flags", flagsView]],
  ["denied", ["Denied edges", deniedView]], ["tags", ["Policy tags", tagsView]], ["graph", ["Graph", graphView]],
]);

function render() {
  const state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!VIEWS.has(state.view)) state.view = "summary";
  document.querySelector("nav").replaceChildren(...[...VIEWS].map(([view, [title]]) =>
    h("a", { href: address(view), ...(view === state.view && { "aria-current": "page" }) }, title)));
  document.querySelector("main").replaceChildren(h("div", {}, VIEWS.get(state.view)[1](state)));
}

document.body.append(h("datalist", { id: "names" }, audit.nodes.map((node) => h("option", { value: node.label }))));
window.onhashchange = render;
render();
