// Draws some of the project's nodes, with pan and zoom.

// Below the first scale a name cannot be read. A drawing that would be smaller opens at the second.
const SMALLEST_SCALE = 0.7, READABLE_SCALE = 0.85;
// Beyond this many boxes, the keyboard reaches them through the lists beside the drawing.
const TAB_STOPS = 60;
// The later ones are drawn on top.
const EDGE_KINDS = ["plain", "flow", "computed", "outlet", "waived", "denied"];
const PAN_KEYS = new Map([["ArrowLeft", [60, 0]], ["ArrowRight", [-60, 0]], ["ArrowUp", [0, 60]], ["ArrowDown", [0, -60]]]);

function svgElement(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

// A marker cannot take its line's colour in every browser, so each kind of edge has its own.
function arrowheads(kinds) {
  const shape = { viewBox: "0 0 10 10", refX: 10, refY: 5, markerWidth: 10, markerHeight: 10, markerUnits: "userSpaceOnUse", orient: "auto" };
  return svgElement("defs", {}, ...kinds.map((kind) =>
    svgElement("marker", { id: `head-${kind}`, class: kind, ...shape }, svgElement("polygon", { points: "0,1 10,5 0,9" }))));
}

function nodeBox(node, { column: { x, width }, y }, { classes, href }, tabindex) {
  const isLong = node.label.length > BOX.characters;
  const label = isLong ? `${node.label.slice(0, 12)}…${node.label.slice(13 - BOX.characters)}` : node.label;
  return svgElement("a", { href, tabindex, class: classes.filter(Boolean).join(" ") },
    svgElement("title", {}, node.label),
    svgElement("rect", { x, y: y - BOX.height / 2, width, height: BOX.height, rx: 5 }),
    svgElement("text", { x: x + 8, y: y + 4 }, label));
}

function drawGraph(svg, nodes, edges, describe) {
  const { boxes, routes, isCrowded } = layOut(nodes, edges);
  const scene = svgElement("g", {}), lines = new Map(nodes.map((node) => [node, []]));
  for (const kind of EDGE_KINDS) {
    for (const route of routes.filter(({ edge }) => edge.kind === kind)) {
      const line = scene.appendChild(svgElement("path", { class: kind, d: pathOf(route), "marker-end": `url(#head-${kind})` }));
      for (const end of [route.edge.from, route.edge.to]) lines.get(end).push(line);
    }
  }
  for (const node of nodes) {
    const box = scene.appendChild(nodeBox(node, boxes.get(node), describe(node), nodes.length > TAB_STOPS ? -1 : 0));
    // Where lines cross, pointing at a box picks out its own.
    for (const [type, isLit] of [["pointerenter", true], ["focus", true], ["pointerleave", false], ["blur", false]]) {
      box.addEventListener(type, () => lines.get(node).forEach((line) => line.classList.toggle("lit", isLit)));
    }
  }
  svg.replaceChildren(arrowheads(EDGE_KINDS), scene);
  svg.classList.toggle("crowded", isCrowded);

  const view = { x: 0, y: 0, scale: 1 };
  const apply = () => {
    scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
    svg.classList.toggle("far", nodes.length > CROWDED && view.scale < 0.35);
  };
  const zoom = (factor, x = svg.clientWidth / 2, y = svg.clientHeight / 2) => {
    const scale = Math.min(3, Math.max(0.01, view.scale * factor));
    view.x = x - (x - view.x) * scale / view.scale;
    view.y = y - (y - view.y) * scale / view.scale;
    view.scale = scale;
    apply();
  };
  const fit = () => {
    const box = scene.getBBox();
    view.scale = Math.min(1.15, (svg.clientWidth - 40) / (box.width || 1), (svg.clientHeight - 40) / (box.height || 1));
    view.x = svg.clientWidth / 2 - (box.x + box.width / 2) * view.scale;
    view.y = svg.clientHeight / 2 - (box.y + box.height / 2) * view.scale;
    apply();
  };

  const pan = (x, y) => {
    view.x += x;
    view.y += y;
    apply();
  };

  svg.onkeydown = (event) => {
    if (!PAN_KEYS.has(event.key) || event.altKey) return;
    event.preventDefault();
    pan(...PAN_KEYS.get(event.key));
  };
  svg.addEventListener("focusin", ({ target }) => {
    const [box, frame] = [target.getBoundingClientRect(), svg.getBoundingClientRect()];
    if (box.right > frame.left && box.left < frame.right && box.bottom > frame.top && box.top < frame.bottom) return;
    pan(frame.x + (frame.width - box.width) / 2 - box.x, frame.y + (frame.height - box.height) / 2 - box.y);
  });
  let dragged = 0;
  svg.onwheel = (event) => {
    event.preventDefault();
    const frame = svg.getBoundingClientRect();
    zoom(Math.exp(-event.deltaY / 400), event.clientX - frame.left, event.clientY - frame.top);
  };
  svg.onpointerdown = () => { dragged = 0; };
  svg.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    pan(event.movementX, event.movementY);
  };
  svg.ondragstart = (event) => event.preventDefault();
  svg.onclick = (event) => { if (dragged > 5) event.preventDefault(); };
  fit();
  if (nodes.length && view.scale < SMALLEST_SCALE) {
    // It opens at the chosen box, or else at the first, and shows as little empty space as that allows.
    const [whole, start] = [scene.getBBox(), (svg.querySelector(".chosen") ?? scene.querySelector("a")).getBBox()];
    view.scale = READABLE_SCALE;
    for (const [axis, size, room] of [["x", "width", svg.clientWidth], ["y", "height", svg.clientHeight]]) {
      const centred = (box) => room / 2 - (box[axis] + box[size] / 2) * view.scale;
      const [least, most] = [room - 20 - (whole[axis] + whole[size]) * view.scale, 20 - whole[axis] * view.scale];
      view[axis] = least > most ? centred(whole) : Math.min(most, Math.max(least, centred(start)));
    }
    apply();
  }
  return { zoom, fit };
}

