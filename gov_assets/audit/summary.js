// The first view: the state of production, what is wrong now, what was not looked at, and then the rest.

const PROBLEMS_ON_TOP = 5;
const LONG_MESSAGE = 100;

function problemPill(problem) {
  if (problem.holds) return pill("stops the build", "nothing");
  return problem.level === "waived" ? pill("let through", "soft") : pill(problem.level, problem.level === "error" ? "nothing" : "alerts");
}

// After its first sentence, a long message goes on to the rules and their patterns.
function messageOf(text) {
  const end = text.length > LONG_MESSAGE && !isPrinting ? text.search(/(?<=\.)\s/) : -1;
  return h("div", { class: "message" }, end < 0 ? text
    : [text.slice(0, end), h("details", {}, h("summary", {}, "Details"), text.slice(end + 1))]);
}

function problemText(problem) {
  return [h("div", {}, h("b", {}, problem.title)), messageOf(problem.message),
    problem.reason && soft(`Let through: ${problem.reason}`), toDo(problem.help)];
}

function problemCells(problem) {
  return [problemPill(problem), [fieldLink(problem), ownerLine(problem.node), place(problem)], problemText(problem)];
}

const PROBLEM_TITLES = ["Effect", "Where", "What is wrong"];
const tableLinks = (ids) => several(ids, (node) => nodeLink({ node }));

function verdictCard() {
  const open = audit.problems.filter((problem) => problem.level !== "waived");
  const isBad = production.health === "broken" || open.some((problem) => problem.level === "error");
  const kind = isBad ? "bad" : open.length || production.health === "warning" ? "mixed" : production.health === "healthy" ? "good" : "";
  const { headline, verdict } = audit.summary;
  const onTop = firstOf(open, PROBLEMS_ON_TOP);
  return h("section", { class: `card verdict ${kind}` }, h("h2", {}, headline), productionPart(),
    onTop.length > 0 && h("p", { class: "label" }, "What the rules find now"),
    held.size > 0 && h("div", {}, "The next run would not build: ", tableLinks(audit.held)),
    onTop.length > 0 && table(PROBLEM_TITLES, onTop.map(problemCells)),
    audit.problems.length > onTop.length && h("p", {}, link(`See all findings (${number(audit.problems.length)})`, "problems")),
    verdict !== headline && h("p", {}, link(verdict.slice(headline.length + 1), "tags", { only: "no" })));
}

function notEvaluatedCard() {
  return audit.skipped.length > 0 && card("Not evaluated", soft("Something could be wrong here, and this page would not show it."),
    bullets(audit.skipped.map((item) => [h("b", {}, sentence(item.what)), withCode(`: ${item.reason}.`), soft(tableLinks(item.nodes))])));
}

function idleCard() {
  const groups = grouped(audit.safeguards.filter((item) => item.outcome === "nothing"), (item) => `${item.kind} ${item.remedy}`);
  const rows = [...groups.values()].map((items) => {
    const { kind, detail, remedy } = items[0];
    const isAlike = items.every((item) => item.detail === detail);
    return [link(`${sentence(kind)} (${number(items.length)})`, "safeguards", { kind, outcome: "nothing" }),
      [isAlike ? detail : `For one of them: ${detail}`, toDo(remedy)]];
  });
  return rows.length > 0 && card("Safeguards that do nothing", table(["Safeguard", "Why"], rows));
}

function unreadProjectView() {
  return [h("section", { class: "card verdict bad" }, h("h2", {}, audit.summary.headline), h("pre", { id: "problem" }, audit.problem),
    soft("Until this is corrected, no run can build the project as it is now. Write this page again afterwards.")), latestRunsCard()];
}

function summaryView() {
  if (audit.problem) return unreadProjectView();
  const { safeguards, flags } = audit.summary;
  const total = (outcome) => Object.values(safeguards).reduce((sum, counts) => sum + counts[outcome], 0);
  const columns = (only) => byColumn(everyHolding.filter(COLUMN_FILTERS.get(only)[1])).length;
  const tile = (count, text, kind, view, state) =>
    h("a", { class: "card", href: address(view, state) }, h("b", { class: count ? kind : "" }, number(count)), text);
  const cell = (count, state) => count ? link(number(count), "safeguards", state) : h("span", { class: "soft" }, "–");
  return [
    verdictCard(), latestRunsCard(), notEvaluatedCard(),
    h("div", { class: "tiles" },
      tile(columns("sensitive"), "Sensitive columns", "tag", "tags", { only: "sensitive" }),
      tile(columns("no"), "Of those, not protected", "alerts", "tags", { only: "no" }),
      tile(columns("untraced"), "Tables that may hold more", "alerts", "tags", { only: "untraced" }),
      audit.unmanaged && tile(unmanaged.length, "Tables outside dbt", "alerts", "unmanaged"),
      tile(denied.length, "Reads without permission", "nothing", "denied"),
      tile(total("blocks"), "Safeguards that block", "blocks", "safeguards", { outcome: "blocks" }),
      tile(total("nothing"), "Safeguards that do nothing", "alerts", "safeguards", { outcome: "nothing" })),
    idleCard(),
    h("div", { class: "columns" },
      card("What happens when a safeguard is broken?", table(["Safeguard", "Blocks", "Alerts", "Nothing"],
        Object.entries(safeguards).map(([kind, counts]) => [link(sentence(kind), "safeguards", { kind }),
          ...Object.keys(OUTCOMES).map((outcome) => cell(counts[outcome], { kind, outcome }))]), "numbers")),
      card("Weak spots", audit.flags.length ? table(["Weak spot", "Count"], Object.entries(flags).map(([code, flag]) => [
        [link(flag.title, "flags", { code }), soft(flag.help)], number(flag.count)]), "numbers") : "None was found.")),
  ];
}

