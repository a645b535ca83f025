"use strict";

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function searchBox(placeholder, search) {
  const box = make("input", { type: "search", placeholder, ariaLabel: placeholder });
  box.addEventListener("input", () => search(box.value.trim().toLowerCase()));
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
      row.hidden = !words.every((word) => content.includes(word));
    }
    status.value = text ? `${rows.filter((row) => !row.hidden).length} of ${rows.length}` : "";
  });
  table.before(make("p", { className: "tools" }, filter, status));

  const natural = new Intl.Collator("en", { numeric: true }).compare;
  const heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, column) => {
    const sort = () => {
      const sign = head.ariaSort === "ascending" ? -1 : 1;
      for (const other of heads) other.ariaSort = null;
      head.ariaSort = sign > 0 ? "ascending" : "descending";
      const keyed = rows.map((row) => [row.cells[column].textContent.replace(/(\d),(?=\d{3})/g, "$1"), row]);
      keyed.sort(([one], [other]) => sign * (one - other || natural(one, other)));
      body.replaceChildren(...keyed.map(([, row]) => row));
    };
    head.replaceChildren(make("button", { onclick: sort }, head.textContent));
  });
}

function addSearchingAndZooming(view) {
  const status = make("output");
  let zoom = 1;
  let chosen = null;

  function centre(across, down) {
    view.scrollTo(across * view.scrollWidth - view.clientWidth / 2, down * view.scrollHeight - view.clientHeight / 2);
  }

  function centreOnChosen() {
    const area = chosen.offsetParent;
    const left = area.offsetLeft + chosen.offsetLeft + chosen.offsetWidth / 2;
    centre(left / view.scrollWidth, (area.offsetTop + chosen.offsetTop + chosen.offsetHeight / 2) / view.scrollHeight);
  }

  function zoomBy(factor) {
    const across = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    const down = (view.scrollTop + view.clientHeight / 2) / view.scrollHeight;
    zoom = Math.min(4096, Math.max(1, zoom * factor));
    view.style.setProperty("--zoom", zoom);
    if (chosen) centreOnChosen();
    else centre(across, down);
  }

  function choose(items, text) {
    for (const item of view.querySelectorAll(".found")) item.classList.remove("found");
    for (const item of items) item.classList.add("found");
    view.classList.toggle("searching", items.length > 0);
    chosen = items[0] ?? null;
    const others = new Set(items.map((item) => item.title)).size - 1;
    status.value = chosen ? chosen.title + (others ? ` (and ${others} more)` : "") : text && "No such buffer.";
  }

  const search = searchBox("Find a buffer by id", (text) => {
    const named = (test) => [...view.querySelectorAll("b")].filter((item) => test(item.textContent.toLowerCase()));
    const exact = text ? named((name) => name === text || name.startsWith(`${text} (`)) : [];
    choose(exact.length || !text ? exact : named((name) => name.includes(text)), text);
    if (chosen) centreOnChosen();
  });
  view.addEventListener("click", (event) => choose([event.target.closest("b")].filter(Boolean), ""));
  const buttons = Object.entries({ "Zoom in": 2, "Zoom out": 0.5, "Show all": 0 }).map(([name, factor]) =>
    make("button", { onclick: () => zoomBy(factor) }, name),
  );
  view.before(make("p", { className: "tools" }, search, ...buttons, status));
}

addSortingAndFiltering(document.getElementById("jobs"));
document.querySelectorAll(".searchable").forEach(addSearchingAndZooming);
