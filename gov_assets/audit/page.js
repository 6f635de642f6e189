// Shows the view that the address names.

const VIEWS = new Map([
  ["summary", ["Summary", summaryView]], ["problems", ["Problems", problemsView]], ["tags", ["Sensitive columns", tagsView]],
  ["readers", ["Who may read", readersView]], ["denied", ["Denied reads", deniedView]], ["history", ["History", historyView]],
  ["unmanaged", ["Tables outside dbt", unmanagedView]], ["safeguards", ["Safeguards", safeguardsView]],
  ["flags", ["Weak spots", flagsView]], ["graph", ["Graph", graphView]],
]);
// Of a project that cannot be read, an empty list would pass for a clean one.
if (audit.problem) for (const view of VIEWS.keys()) if (view !== "summary" && view !== "history") VIEWS.delete(view);
const VISITS_KEPT = 30;
const main = document.querySelector("main");
const tabs = new Map([...VIEWS].map(([view, [title]]) => [view, link(title, view)]));
// By entry of the browser's history: the view as the reader left it, so that Back returns to the same place.
const visits = new Map();
let current;

function addressed() {
  const state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return state.view === "column" || VIEWS.has(state.view) ? state : { ...state, view: "summary" };
}

const contentOf = (state) => h("div", {}, (state.view === "column" ? columnView : VIEWS.get(state.view)[1])(state));

// Returns the visit if the reader has been here before.
function render() {
  const state = addressed(), isColumn = state.view === "column";
  for (const [view, tab] of tabs) tab.ariaCurrent = view === (isColumn ? "tags" : state.view) ? "page" : null;
  if (!history.state?.key) history.replaceState({ key: `${Date.now()} ${Math.random()}` }, "");
  const earlier = visits.get(history.state.key);
  current = earlier ?? { content: contentOf(state) };
  visits.delete(history.state.key);
  visits.set(history.state.key, current);
  if (visits.size > VISITS_KEPT) visits.delete(visits.keys().next().value);
  main.replaceChildren(current.content);
  return earlier;
}

// By the time of `hashchange`, the browser has scrolled the old view to the new one's place.
window.onpopstate = () => { current.top = scrollY; };

window.onhashchange = () => {
  const focused = document.activeElement;
  Object.assign(current, { focused, asideTop: main.querySelector("aside")?.scrollTop });
  const earlier = render();
  if (earlier) {
    if (main.contains(earlier.focused)) focusOn(earlier.focused);
    main.querySelector("aside")?.scrollTo(0, earlier.asideTop);
    scrollTo(0, earlier.top);
  } else if (!focused.isConnected || focused === document.body) {
    // What had the focus is replaced. The same control gets it back, or else the start of the new view does.
    const control = focused.id && document.getElementById(focused.id);
    focusOn(control || main.querySelector("h2") || main);
    if (!control) scrollTo(0, 0);
  }
};

// A printout is the same view, made again in full. Browsers differ in which of these events they send.
function showForPrinter(isOn) {
  if (isOn === isPrinting) return;
  isPrinting = isOn;
  main.replaceChildren(isOn ? contentOf(addressed()) : current.content);
}
window.onbeforeprint = () => showForPrinter(true);
window.onafterprint = () => showForPrinter(false);
const printMedia = matchMedia("print");
printMedia.onchange = () => showForPrinter(printMedia.matches);

document.querySelector("nav").append(...tabs.values());
document.body.append(h("datalist", { id: "names" }, audit.nodes.map((node) => h("option", { value: node.label }))));
render();
