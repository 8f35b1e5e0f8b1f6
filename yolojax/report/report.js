const [chooser, gallery, slider] = ["class", "gallery", "thresh"].map((id) => document.getElementById(id));
const lists = JSON.parse(gallery.dataset.lists);
const tallies = JSON.parse(slider.dataset.tallies);
const pictures = [...gallery.children];
const buttons = document.querySelectorAll("#classes td button");

const count = (number, one, many) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;

function filter(parts, key) {
  for (const part of parts) {
    part.toggleAttribute("hidden", key !== "all" && !part.dataset.of.split(" ").includes(key));
  }
}

function readOff() {
  const { truths, counts } = tallies[chooser.value];
  const [right, wrong] = counts[Math.round(100 * slider.value) - 1];
  const share = (part, whole) => (part / Math.max(whole, 1)).toFixed(3);
  document.getElementById("reading").textContent =
    `At ${Number(slider.value).toFixed(2)}: precision ${share(right, right + wrong)},` +
    ` recall ${share(right, truths)}, F1 ${share(2 * right, right + wrong + truths)};` +
    ` ${count(truths - right, "miss", "misses")}, ${count(wrong, "false alarm", "false alarms")}`;
}

function show(key) {
  chooser.value = key;
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== key;
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === key);
  gallery.replaceChildren(...lists[key].map(([place, misses, alarms]) => {
    const picture = pictures[place];
    picture.querySelector("figcaption span").textContent =
      `${count(misses, "miss", "misses")}, ${count(alarms, "false alarm", "false alarms")}`;
    filter(picture.querySelectorAll("[data-of]"), key);
    thinCaptions(picture);
    return picture;
  }));
  filter(document.querySelectorAll("#suspects figure"), key);
  document.getElementById("no-suspects")?.toggleAttribute(
    "hidden", Boolean(document.querySelector("#suspects figure:not([hidden])")));
  slider.value = tallies[key].best;
  readOff();
}

function sortBy(heading) {
  const rising = heading.getAttribute("aria-sort") !== "ascending";
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => Number(text(row).replaceAll(",", "")) || 0;
  const order = (a, b) => (heading.cellIndex ? number(a) - number(b) : text(a).localeCompare(text(b)));
  const body = heading.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => (rising ? order(a, b) : order(b, a))));
}

chooser.onchange = () => {
  show(chooser.value);
  const row = document.querySelector('[aria-pressed="true"]')?.closest("tr");
  row?.closest(".lists").scrollTo(0, row.closest("table").offsetTop + row.offsetTop - 2 * row.offsetHeight);
};
slider.oninput = readOff;
for (const button of buttons) {
  button.onclick = () => show(button.value === chooser.value ? "all" : button.value);
}
for (const heading of document.querySelectorAll("#classes th")) {
  heading.tabIndex = 0;
  heading.onclick = () => sortBy(heading);
  heading.onkeydown = (event) => event.key === "Enter" && sortBy(heading);
}
document.querySelector("#with-boxes th:nth-child(2)")?.setAttribute("aria-sort", "ascending");
// On a reload or a return, the browser restores the choice just before this event.
addEventListener("pageshow", () => show(chooser.value));
show("all");
