// Places boxes in columns. An edge that skips a column gets a lane of its own there, so no line passes behind a box.
"use strict";

const BOX = { height: 26, gap: 70, characters: 36, characterWidth: 7.2 };
const CROWDED = 300;

// Each node stands right of all its parents. A hidden reference can close a cycle, which is cut at one node.
function layersOf(nodes, edges) {
  const state = new Map(nodes.map((node) => [node, { depth: 0, waiting: 0, children: [], hasParents: false }]));
  for (const edge of edges) {
    state.get(edge.from).children.push(state.get(edge.to));
    state.get(edge.to).waiting += 1;
    state.get(edge.to).hasParents = true;
  }
  const all = [...state.values()];
  const ready = new Set(all.filter((item) => !item.waiting));
  const done = new Set();
  while (done.size < all.length) {
    if (!ready.size) ready.add(all.find((item) => !done.has(item) && item.depth) ?? all.find((item) => !done.has(item)));
    for (const item of ready) {
      ready.delete(item);
      done.add(item);
      for (const child of item.children.filter((other) => !done.has(other))) {
        child.depth = Math.max(child.depth, item.depth + 1);
        if (!--child.waiting) ready.add(child);
      }
    }
  }
  // A source stands next to its first reader.
  for (const item of all.filter((other) => !other.hasParents && other.children.length)) {
    item.depth = item.children.reduce((least, child) => Math.min(least, child.depth), Infinity) - 1;
  }
  const layers = [];
  for (const node of nodes) (layers[state.get(node).depth] ??= []).push(node);
  return layers.filter(Boolean);
}

// Sorts a column by where each slot would like to be, and moves slots that overlap apart, as little as possible.
function settle(slots, side) {
  for (const slot of slots) {
    if (slot[side].length) slot.y = slot[side].reduce((sum, other) => sum + other.y, 0) / slot[side].length;
  }
  slots.sort((a, b) => a.y - b.y);
  const blocks = [];
  let offset = 0;
  for (const slot of slots) {
    slot.offset = offset + slot.height / 2;
    offset += slot.height;
    let block = { sum: slot.y - slot.offset, size: 1 };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).size > block.sum / block.size) {
      const above = blocks.pop();
      block = { sum: above.sum + block.sum, size: above.size + block.size };
    }
    blocks.push(block);
  }
  let next = 0;
  for (const { sum, size } of blocks) {
    for (const slot of slots.slice(next, next += size)) slot.y = Math.round(sum / size + slot.offset);
  }
}

// Gives each node's slot, and for each edge the slots that it goes through. `y` is a slot's middle.
function layOut(nodes, edges) {
  const isCrowded = edges.length > CROWDED;
  const tallest = Math.max(22, Math.ceil(Math.sqrt(nodes.length * 8)));
  const columns = [], boxes = new Map();
  const addSlot = (column, height) => {
    const slot = { column, height, y: 0, left: [], right: [], lanes: null };
    column.slots.push(slot);
    return slot;
  };
  // A layer that is too tall for a screen is folded into several columns.
  for (const layer of layersOf(nodes, edges)) {
    const rows = Math.ceil(layer.length / Math.ceil(layer.length / tallest));
    for (let start = 0; start < layer.length; start += rows) {
      const members = layer.slice(start, start + rows), before = columns.at(-1);
      const longest = Math.min(BOX.characters, Math.max(6, ...members.map((node) => node.label.length)));
      const x = before ? before.x + before.width + BOX.gap : 0;
      const column = { index: columns.length, x, width: Math.ceil(longest * BOX.characterWidth) + 18, slots: [] };
      columns.push(column);
      for (const node of members) boxes.set(node, addSlot(column, BOX.height + (isCrowded ? 8 : 20)));
    }
  }
  const connect = (left, right) => {
    left.right.push(right);
    right.left.push(left);
  };
  // Edges of one kind that leave the same box share their lanes, so a line only ever forks.
  const routes = edges.map((edge) => {
    const from = boxes.get(edge.from), to = boxes.get(edge.to), route = [from];
    const isBackward = to.column.index <= from.column.index;
    const lanes = isBackward ? [] : ((from.lanes ??= {})[edge.kind] ??= []);
    const passed = isBackward ? columns.slice(to.column.index, from.column.index + 1).reverse()
      : columns.slice(from.column.index + 1, to.column.index);
    passed.forEach((column, step) => {
      if (!lanes[step]) {
        lanes[step] = addSlot(column, isCrowded ? 3 : 14);
        if (isBackward) connect(lanes[step], route.at(-1));
        else connect(route.at(-1), lanes[step]);
      }
      route.push(lanes[step]);
    });
    connect(route.at(-1), to);
    return { edge, isBackward, slots: [...route, to] };
  });
  for (const column of columns) settle(column.slots, "left");
  for (const column of [...columns].reverse()) settle(column.slots, "right");
  for (const column of columns) settle(column.slots, "left");
  return { boxes, routes, isCrowded };
}

// It runs level through a column and bends only between columns. Its last stretch is level too, for the arrowhead.
function pathOf({ slots, isBackward }) {
  const [first, last] = [slots[0], slots.at(-1)];
  const [left, right] = [(slot) => slot.column.x, (slot) => slot.column.x + slot.column.width];
  let x = right(first), y = first.y, path = `M${x} ${y}`;
  const bend = (toX, toY, handleX) => {
    path += `C${handleX} ${y} ${handleX} ${toY} ${toX} ${toY}`;
    [x, y] = [toX, toY];
  };
  for (const lane of slots.slice(1, -1)) {
    const [near, far] = isBackward ? [right(lane), left(lane)] : [left(lane), right(lane)];
    bend(near, lane.y, near === x ? x + 30 : (x + near) / 2);
    path += `L${x = far} ${y}`;
  }
  const end = left(last) - 10;
  bend(end, last.y, isBackward ? end - 30 : (x + end) / 2);
  return `${path}L${left(last)} ${y}`;
}
