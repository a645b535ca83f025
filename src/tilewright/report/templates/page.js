"use strict";

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// `search` gets the text, and how often Enter was pressed since it last changed.
function searchBox(placeholder, search) {
  const box = make("input", { type: "search", placeholder, ariaLabel: placeholder });
  let turn = 0;
  const run = (next) => search(box.value.trim().toLowerCase(), (turn = next));
  box.addEventListener("input", () => run(0));
  box.addEventListener("keydown", (event) => event.key === "Enter" && run(turn + 1));
  return box;
}

function addSortingAndFiltering(table) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const status = make("output");
  const filter = searchBox("Filter the jobs", (text) => {
    const words = text.split(/\s+/);
    for (const row of rows) {
      const content = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.classList.toggle("filtered", !words.every((word) => content.includes(word)));
    }
    status.value = text ? `${body.querySelectorAll("tr:not(.filtered)").length} of ${rows.length}` : "";
  });
  table.parentElement.before(make("p", { className: "tools" }, filter, status));

  const natural = new Intl.Collator("en", { numeric: true }).compare;
  const heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, column) => {
    const sort = () => {
      const sign = head.ariaSort === "ascending" ? -1 : 1;
      for (const other of heads) other.ariaSort = null;
      head.ariaSort = sign > 0 ? "ascending" : "descending";
      const keyed = rows.map((row) => [row.cells[column].dataset.key ?? row.cells[column].textContent, row]);
      // Empty cells come last in both directions.
      keyed.sort(([one], [other]) => !one - !other || sign * (one - other || natural(one, other)));
      body.replaceChildren(...keyed.map(([, row]) => row));
    };
    head.replaceChildren(make("button", { onclick: sort }, head.textContent));
  });
}

// The page's own ticks lie too far apart for a zoomed view.
function drawNearTicks(view) {
  for (const tick of view.querySelectorAll(".near")) tick.remove();
  if (!view.classList.contains("zoomed")) return;
  const [area, x, y] = [".area", ".x", ".y"].map((part) => view.querySelector(part));
  const [seen, whole] = [view, area].map((element) => element.getBoundingClientRect());
  const steps = view.dataset.x.split(" ");
  const [bottom, top] = view.dataset.y.split(" ").map(Number);
  const tick = (text, style) => make("span", { className: "near", style }, text);
  const positions = new Set();
  for (let left = y.getBoundingClientRect().right + 50; left < seen.right - 50; left += 120) {
    positions.add(Math.round(((left - whole.left) / whole.width) * (steps.length - 1)));
  }
  for (const position of positions) x.append(tick(steps[position], `left:${(100 * position) / (steps.length - 1)}%`));
  for (let down = Math.max(seen.top, whole.top) + 20; down < x.getBoundingClientRect().top - 10; down += 70) {
    const address = Math.round(top - ((down - whole.top) / whole.height) * (top - bottom));
    y.append(tick(address.toLocaleString("en"), `top:${(100 * (top - address)) / (top - bottom)}%`));
  }
}

function centre(view, across, down) {
  view.scrollTo(across * view.scrollWidth - view.clientWidth / 2, down * view.scrollHeight - view.clientHeight / 2);
}

function centreOnFound(view) {
  const item = view.querySelector(".current:not(.undrawn)");
  if (!item) return;
  const area = item.offsetParent;
  const left = area.offsetLeft + item.offsetLeft + item.offsetWidth / 2;
  centre(view, left / view.scrollWidth, (area.offsetTop + item.offsetTop + item.offsetHeight / 2) / view.scrollHeight);
}

// An id comes before a root with the same number, and both before a part of an id.
function buffersNamed(section, text) {
  const tests = [
    (name) => name === text || name.startsWith(`${text} (`),
    (name, item) => item.dataset.keywords?.split(" ").includes(text),
    (name) => name.includes(text),
  ];
  const items = text ? [...section.querySelectorAll(".area b")] : [];
  const found = tests.map((test) => items.filter((item) => test(item.textContent.toLowerCase(), item)));
  return found.find((each) => each.length) ?? [];
}

function addSearchingAndZooming(view) {
  const section = view.closest("section");
  const status = make("output");
  let zoom = 1;

  function zoomBy(factor) {
    const across = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    const down = (view.scrollTop + view.clientHeight / 2) / view.scrollHeight;
    zoom = Math.min(4096, Math.max(1, zoom * factor));
    view.style.setProperty("--zoom", zoom);
    view.classList.toggle("zoomed", zoom > 1);
    centre(view, across, down);
    centreOnFound(view);
    drawNearTicks(view);
  }

  // A buffer with gaps has several boxes, which share a title.
  function choose(items, text, turn = 0) {
    const titles = [...new Set(items.map((item) => item.title))];
    const index = turn % titles.length;
    for (const item of section.querySelectorAll(".found")) item.classList.remove("found", "current");
    for (const item of items) item.classList.add("found", ...(item.title === titles[index] ? ["current"] : []));
    section.classList.toggle("searching", items.length > 0);
    const others = titles.length > 1 ? ` (${index + 1} of ${titles.length}; Enter goes to the next)` : "";
    status.value = items.length ? titles[index] + others : text && "No such buffer.";
  }

  const search = searchBox("Find a buffer by id", (text, turn) => {
    choose(buffersNamed(section, text), text, turn);
    section.querySelectorAll(".searchable").forEach(centreOnFound);
  });
  view.addEventListener("click", (event) => choose([event.target.closest("b")].filter(Boolean), ""));
  view.addEventListener("scroll", () => drawNearTicks(view));
  const buttons = Object.entries({ "Zoom in": 2, "Zoom out": 0.5, "Show all": 0 }).map(([name, factor]) =>
    make("button", { onclick: () => zoomBy(factor) }, name),
  );
  view.before(make("p", { className: "tools" }, search, ...buttons, status));
}

addSortingAndFiltering(document.getElementById("jobs"));
document.querySelectorAll(".searchable").forEach(addSearchingAndZooming);
