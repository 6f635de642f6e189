// What the views are built from. All state is in the address, and data only ever becomes text nodes.

const PAGE_SIZE = 100;
const OUTCOMES = { blocks: "blocks", alerts: "alerts someone", nothing: "does nothing" };
const READ_STATES = { denied: "blocked", warned: "only a warning", waived: "let through", ignored: "not reported" };
const FILLERS = new Set(["the", "a", "an", "of", "in", "from", "for"]);
const PROTECTION = { no: "not protected", unknown: "unknown", yes: "protected" };

// While this is set, a view is made with nothing folded and nothing cut.
let isPrinting = false;

function h(name, attributes, ...children) {
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 16)} UTC`;
const starter = (run) => run.by ?? "not recorded";
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const address = (view, state = {}) =>
  `#${new URLSearchParams(Object.entries({ view, ...state }).filter(([, value]) => value))}`;
const link = (text, view, state) => h("a", { href: address(view, state) }, text);
const soft = (...children) => h("div", { class: "soft" }, children);
const card = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), content);
const bullets = (items) => h("ul", {}, items.map((item) => h("li", {}, item)));
const firstOf = (items, count) => isPrinting ? items : items.slice(0, count);
const joined = (items, separator = ", ") => items.map((item, index) => [index > 0 && separator, item]);
const place = (item) => item.path && soft(item.path, item.line && `:${item.line}`);
const withCode = (text) => text.split("`").map((part, index) => index % 2 ? h("code", {}, part) : part);
const toDo = (text) => text && h("div", { class: "remedy" }, h("b", {}, "What to do: "), withCode(sentence(text)));
const pill = (text, kind) => h("span", { class: `pill ${kind}` }, text);
const outcomePill = (item) => pill(OUTCOMES[item.outcome], item.outcome);
const edgePill = (edge) => pill(READ_STATES[edge.state], edge.state === "denied" ? "nothing" : "alerts");

function nodeLink(item) {
  return nodes.has(item.node) ? link(fieldName(item), "graph", { node: item.node }) : fieldName(item);
}

// Only a column of the inventory has all its paths on the page.
function fieldLink(item) {
  return fieldAt(item)?.holdings.length ? link(fieldName(item), "column", { node: item.node, column: item.column }) : nodeLink(item);
}

function ownerLine(id) {
  const owner = nodes.get(id)?.owner;
  return owner && soft(`Owner: ${owner}`);
}

function protectionPill(holding) {
  if (holding.state === "declassified") return pill("declassified", "soft");
  if (holding.is_planned) return pill("would be copied", "alerts");
  if (holding.state === "kept") return pill("kept copy", "alerts");
  if (holding.state === "exposure") return pill("exposure", "tag");
  if (holding.state === "missing" && holding.protected === "no") return pill("tag missing", "nothing");
  return pill(PROTECTION[holding.protected], holding.protected === "yes" ? "blocks" : "alerts");
}

// Its content is made when it is first opened.
function onRequest(summary, content) {
  if (isPrinting) return h("div", {}, summary, ": ", content());
  const ontoggle = () => {
    if (box.childNodes.length === 1) box.append(h("div", {}, content()));
  };
  const box = h("details", { ontoggle }, h("summary", {}, summary));
  return box;
}

// The first few, and the rest on request, since a list can have thousands.
function several(items, show, shown = 5, separator = ", ") {
  const all = (some) => joined(some.map((item) => show(item)), separator);
  if (isPrinting || items.length <= shown + 1) return all(items);
  return [all(items.slice(0, shown)), onRequest(`and ${number(items.length - shown)} more`, () => all(items.slice(shown)))];
}

// On a narrow screen each row is a block, and each cell shows its heading.
const row = (titles, cells) => h("tr", {}, cells.map((cell, index) => h("td", { "data-title": titles[index] }, cell)));
const headRow = (titles) => h("thead", {}, h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title))));
const table = (titles, rows, kind = "stacked") =>
  h("table", { class: kind }, headRow(titles), h("tbody", {}, rows.map((cells) => row(titles, cells))));

function choice(state, key, label, options) {
  const onchange = () => {
    location.hash = address(state.view, { ...state, [key]: select.value });
    // Back returns to this very element.
    reset();
  };
  const select = h("select", { id: `choice-${key}`, "aria-label": label, onchange },
    options.map(([value, text]) => h("option", { value }, text)));
  const reset = () => { select.value = state[key] ?? options[0][0]; };
  reset();
  return select;
}

// Every word must be somewhere in the text. "The customer's e-mails" is looked for as "customer" and "email".
function matching(items, text, query) {
  const plain = (words) => words.toLowerCase().replace(/['’]s\b|[-'’"]/g, "");
  const typed = plain(query).split(/[\s,]+/).filter(Boolean);
  const words = typed.filter((word) => typed.length === 1 || !FILLERS.has(word)).map((word) => word.replace(/(\w{3})(?:ie|(?<=ss)e)?s$/, "$1"));
  return words.length ? items.filter((item) => {
    const searched = plain(text(item));
    return words.every((word) => searched.includes(word));
  }) : items;
}

// A searchable table that draws only a page of its rows at a time. `find` gives the items for a query.
// `controls` may be a function, which is given a way to show a changed `state`.
function listing(state, { titles, cells, find, controls = [], note = "" }) {
  const body = h("tbody", {});
  const count = h("span", { class: "soft", role: "status" });
  let found;
  const extend = () => {
    const rows = found.slice(body.rows.length, isPrinting ? found.length : body.rows.length + PAGE_SIZE).map((item) => row(titles, cells(item)));
    for (const each of rows) body.append(each);
    count.textContent = `${number(body.rows.length)} of ${number(found.length)} shown`;
    more.hidden = body.rows.length === found.length;
    return rows;
  };
  const more = h("button", { onclick: () => focusOn(extend()[0]) }, "Show more");
  const refill = () => {
    found = find(state.q ?? "");
    body.replaceChildren();
    extend();
  };
  const refresh = () => {
    refill();
    history.replaceState(history.state, "", address(state.view, state));
  };
  const oninput = (event) => {
    state.q = event.target.value;
    refresh();
  };
  refill();
  const search = h("input", { id: "search", type: "search", placeholder: "Search", "aria-label": "Search", value: state.q ?? "", oninput });
  return [h("div", { class: "controls" }, search, controls instanceof Function ? controls(refresh) : controls, count),
    h("div", { class: "card" }, note, h("table", { class: "stacked" }, headRow(titles), body), more)];
}

function focusOn(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// The drawing needs its size, so it waits until the view is on the page.
function drawing(label, boxes, arrows, describe) {
  const svg = svgElement("svg", { class: "card", tabindex: 0, role: "group", "aria-label": `${label}. Arrow keys move it.` });
  let drawn;
  queueMicrotask(() => { drawn = drawGraph(svg, boxes, arrows, describe); });
  const buttons = [h("button", { onclick: () => drawn.zoom(1.6), "aria-label": "Zoom in" }, "+"),
    h("button", { onclick: () => drawn.zoom(1 / 1.6), "aria-label": "Zoom out" }, "−"),
    h("button", { onclick: () => drawn.fit() }, "Fit")];
  return { svg, buttons };
}

