"use strict";
const $ = (id) => document.getElementById(id);
const GRIP = 10, SMALLEST = 4, MOST_CAPTIONS = 15, MOST_ZOOM = 16; // the first two in screen pixels
const decisions = [];
let names, length, done, number = -1, state, chosen = null, zoom = 1, drag = null;
let pending = Promise.resolve();

// One action at a time, so that each is made on the saved result of the one before.
function act(action) {
  pending = pending.then(() => { $("message").textContent = ""; return action(); }).catch((error) => {
    $("message").textContent = error.message;
  }).finally(render);
}

async function ask(path, body) {
  const response = await fetch(path + location.search, body && { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached, so this was not saved. Start yolojax review again, and open the address that it prints.");
  });
  if (response.ok) return response.json();
  if (response.status === 409) [state, chosen] = [await ask(path), null];
  throw new Error(await response.text());
}

async function show(wanted) {
  [number, state, chosen, zoom] = [wanted, null, null, 1];
  if (number < 0) return;
  $("photo").src = `image/${number}${location.search}`;
  state = await ask(`labels/${number}`);
  await $("photo").decode().catch(() => { throw new Error("The image cannot be read."); });
  if (state.suggestions.length) chosen = { suggestion: 0 };
}

function next() {
  const places = Array.from({ length }, (_, step) => (number + 1 + step) % length);
  return show(places.find((place) => !done.has(place)) ?? -1);
}

async function save(changes, isUndo = false) {
  const before = state;
  state = await ask(`labels/${number}`, { ...state, ...changes });
  if (!isUndo) decisions.push({ number, before, version: state.version });
  done[state.confirmed ? "add" : "delete"](number);
}

const edges = ([, x, y, w, h]) => [x - w / 2, y - h / 2, x + w / 2, y + h / 2];
const clip = (value, low = 0, high = 1) => Math.min(Math.max(value, low), high);
const suggestion = () => state?.suggestions[chosen?.suggestion];
const isSame = (a, b) => b && a.every((value, index) => Math.abs(value - b[index]) < 1e-4);
const boxOf = (each) => each.row ?? each.label;

function rowOf(label, corners) {
  const [left, top, right, bottom] = corners.map((value) => clip(value));
  return [label, (left + right) / 2, (top + bottom) / 2, Math.abs(right - left), Math.abs(bottom - top)];
}

// The chosen box is a label, or a suggestion, which takes the place of the label that it doubts.
const chosenRow = () => (suggestion() ? boxOf(suggestion()) : state?.rows[chosen?.label]);
const replaced = () => (suggestion() ? state.rows.findIndex((row) => isSame(row, suggestion().label)) : chosen?.label ?? -1);

async function put(row) {
  const place = replaced(), rows = place < 0 ? [...state.rows, row] : state.rows.with(place, row);
  const dismissed = suggestion() ? [...state.dismissed, boxOf(suggestion())] : state.dismissed;
  await save({ rows, dismissed });
  chosen = { label: place < 0 ? rows.length - 1 : place };
}

function chooseSuggestion() {
  chosen = state.suggestions.length ? { suggestion: 0 } : null;
}

const ACTIONS = {
  async accept() {
    if (!suggestion()) return;
    const place = replaced(), { row } = suggestion();
    await (row ? put(rowOf(row[0], edges(row))) : save({ rows: state.rows.filter((_, index) => index !== place) }));
    chooseSuggestion();
  },
  async reject() {
    if (!chosenRow()) return;
    await save(suggestion()
      ? { dismissed: [...state.dismissed, chosenRow()] }
      : { rows: state.rows.toSpliced(chosen.label, 1), dismissed: [...state.dismissed, chosenRow()] });
    chooseSuggestion();
  },
  async undo() {
    const last = decisions.pop();
    if (!last) return;
    if (last.number !== number) await show(last.number);
    await save({ ...last.before, version: last.version }, true);
    const earlier = decisions.findLast((each) => each.number === number);
    if (earlier) earlier.version = state.version;
    chooseSuggestion();
  },
  async confirm() {
    if (!state) return;
    await save({ confirmed: true });
    await next();
  },
  skip: next,
  back: () => length && show((Math.max(number, 0) + length - 1) % length),
  choose() {
    if (!state) return;
    const all = [...state.suggestions.map((_, suggestion) => ({ suggestion })), ...state.rows.map((_, label) => ({ label }))];
    chosen = all[(all.findIndex((each) => JSON.stringify(each) === JSON.stringify(chosen)) + 1) % all.length];
  },
};

function reclassify(label) {
  if (label >= names.length) return;
  $("class").value = label;
  return chosenRow() && put(chosenRow().with(0, label));
}

function draw(corners) {
  chosen = null;
  return put(rowOf(Number($("class").value), corners));
}

function nudge(across, down, resizes) {
  if (!chosenRow()) return;
  const [dx, dy] = [2 * across / $("stage").offsetWidth, 2 * down / $("stage").offsetHeight];
  const row = rowOf(chosenRow()[0], edges(chosenRow()).map((value, side) => value + (resizes && side < 2 ? 0 : side % 2 ? dy : dx)));
  return row[3] && row[4] && put(row);
}

function zoomBy(factor, x, y) {
  const frame = $("frame"), outer = frame.getBoundingClientRect(), before = $("stage").getBoundingClientRect();
  const focus = x === undefined && chosenRow();
  [x, y] = [x ?? outer.left + outer.width / 2, y ?? outer.top + outer.height / 2];
  const [u, v] = focus ? focus.slice(1) : [(x - before.left) / before.width, (y - before.top) / before.height];
  zoom = clip(zoom * factor, 1, MOST_ZOOM);
  render();
  const after = $("stage").getBoundingClientRect();
  frame.scrollBy(after.left + u * after.width - x, after.top + v * after.height - y);
}

function box(row, kind, caption, isChosen) {
  const [left, top, right, bottom] = edges(row).map((value) => 100 * clip(value));
  const element = document.createElement("div");
  element.className = `box ${kind}${isChosen ? " chosen" : ""}${top < 4 ? " high" : ""}${bottom > 96 ? " low" : ""}`;
  element.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  element.appendChild(document.createElement("span")).textContent = caption;
  return element;
}

function render() {
  if (!names) return;
  const { clientWidth, clientHeight } = $("frame"), { naturalWidth, naturalHeight } = $("photo");
  $("stage").hidden = !state;
  $("stage").style.width = `${Math.floor(zoom * Math.min(clientWidth, clientHeight * naturalWidth / naturalHeight))}px`;
  Object.assign($("progress"), { max: length, value: done.size });
  $("left").textContent = `${length - done.size} of ${length} images left`;
  $("reasons").textContent = number < 0 ? "All done. You can close this page, and stop the command."
    : state?.confirmed ? "Confirmed." : state?.reasons.join(" ") ?? "";
  const each = suggestion(), effect = each && (!each.row ? "removes the label" : each.label ? "replaces the label" : "adds the box");
  $("detail").textContent = each ? `Here ${each.text.replace(/^labelled/, "the label is")}. Accept ${effect}.` : "";
  $("file").textContent = state?.file ?? "";
  for (const [id, isUsable] of Object.entries({ accept: each, reject: chosenRow(), undo: decisions.length, confirm: state })) {
    $(id).disabled = !isUsable;
  }
  if (chosenRow()) $("class").value = chosenRow()[0];
  const boxes = !state ? [] : [
    ...state.ignored.map((row) => box(row, "ignored", "ignored")),
    ...state.rows.map((row, place) => box(row, "label", names[row[0]], place === replaced())),
    ...state.suggestions.flatMap(({ row }, place) => (row ? box(row, "suggested", `${names[row[0]]}?`, place === chosen?.suggestion) : [])),
    ...(drag?.corners ? [box(rowOf(0, drag.corners), "label", "", true)] : []),
  ];
  $("boxes").replaceChildren(...boxes);
  $("boxes").classList.toggle("crowded", boxes.length > MOST_CAPTIONS * zoom);
}

function pointOf(event) {
  const { left, top, width, height } = $("stage").getBoundingClientRect();
  return { x: (event.clientX - left) / width, y: (event.clientY - top) / height, width, height };
}

// A drag moves the chosen box, or the edges that it starts near. Anywhere else, it draws a new one.
$("stage").onpointerdown = (event) => {
  if (event.button) return;
  const { x, y, width, height } = pointOf(event), start = chosenRow() && edges(chosenRow());
  const gaps = start ? [(x - start[0]) * width, (y - start[1]) * height, (start[2] - x) * width, (start[3] - y) * height] : [-Infinity];
  const isOnChosen = gaps.every((gap) => gap > -GRIP);
  const near = gaps.map((gap, side) => gap < Math.min(GRIP, (gap + gaps[side ^ 2]) / 4));
  drag = isOnChosen
    ? { x, y, start, moves: near.includes(true) ? near : near.fill(true) }
    : { x, y, start: [x, y, x, y], moves: [false, false, true, true], isNew: true };
  $("stage").setPointerCapture(event.pointerId);
};
$("stage").onpointermove = (event) => {
  if (!drag) return;
  const { x, y, width, height } = pointOf(event), [dx, dy] = [x - drag.x, y - drag.y];
  if (!drag.corners && Math.hypot(dx * width, dy * height) < SMALLEST) return;
  drag.corners = drag.start.map((value, side) => value + (drag.moves[side] ? (side % 2 ? dy : dx) : 0));
  render();
};
$("stage").onpointerup = (event) => {
  if (!drag) return;
  const { corners, isNew } = drag, { x, y, width, height } = pointOf(event);
  drag = null;
  act(() => {
    if (!corners) return chooseAt(x, y);
    const row = rowOf(chosenRow()?.[0], corners);
    if (Math.min(row[3] * width, row[4] * height) < SMALLEST) return;
    return isNew ? draw(corners) : put(row);
  });
};

// The smallest box under the point, or the next larger if that is chosen already.
function chooseAt(x, y) {
  const under = [
    ...state.rows.map((row, label) => ({ row, choice: { label } })),
    ...state.suggestions.flatMap(({ row }, suggestion) => (row ? { row, choice: { suggestion } } : [])),
  ].filter(({ row }) => 2 * Math.abs(x - row[1]) <= row[3] && 2 * Math.abs(y - row[2]) <= row[4]);
  under.sort((a, b) => a.row[3] * a.row[4] - b.row[3] * b.row[4]);
  chosen = under[under.findIndex(({ row }) => row === chosenRow()) + 1]?.choice ?? null;
}

const KEYS = { a: "accept", x: "reject", delete: "reject", backspace: "reject", u: "undo", b: "back", s: "skip", enter: "confirm", n: "choose" };
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

document.onkeydown = (event) => {
  const key = event.key.toLowerCase(), hasModifier = event.ctrlKey || event.metaKey;
  if (event.target.matches("select") || (key === "enter" && event.target.matches("button")) || event.altKey) return;
  if (hasModifier && key !== "z") return;
  if (key === "z") act(ACTIONS.undo);
  else if (key in KEYS) event.repeat || act(ACTIONS[KEYS[key]]);
  else if (key in ARROWS) act(() => nudge(...ARROWS[key], event.shiftKey));
  else if (/^[1-9]$/.test(key)) act(() => reclassify(key - 1));
  else if (key === "d") act(() => state && draw([0.4, 0.4, 0.6, 0.6]));
  else if (key === "c") $("class").focus();
  else if (key === "escape") act(() => { chosen = null; });
  else if ("+=-".includes(key)) zoomBy(key === "-" ? 1 / 1.5 : 1.5);
  else return;
  event.preventDefault();
};
$("frame").addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 300), event.clientX, event.clientY);
}, { passive: false });
$("class").onchange = () => {
  const label = Number($("class").value);
  $("class").blur();
  act(() => reclassify(label));
};
for (const button of document.querySelectorAll("button")) {
  button.onclick = () => { button.blur(); act(ACTIONS[button.id]); };
}
addEventListener("resize", render);

act(async () => {
  ({ names, length, done } = await ask("queue"));
  done = new Set(done);
  $("class").append(...names.map((name, label) => new Option(label < 9 ? `${label + 1}: ${name}` : name, label)));
  await next();
});
