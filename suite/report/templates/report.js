// The address is the page's only state: #view?filter=value. Controls change it, and show() follows.
"use strict";
const PAGE_ROWS = 50;
const WORST_FIRST = ["fail", "crash", "timeout", "unfinished", "permitted", "stand-in", "exact", "unsupported"];
const byId = id => document.getElementById(id);
const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const collator = new Intl.Collator("en", { numeric: true });
const table = byId("all-cases");
let cases;  // a promise, once the table is first shown

function address() {
  const [, id, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { id, filters: new URLSearchParams(query) };
}

function show() {
  const { id, filters } = address();
  const target = byId(id), view = target?.closest("section") ?? byId("summary");
  for (const section of all("section")) section.classList.toggle("current", section === view);
  for (const link of all("nav a")) link.ariaCurrent = link.hash === `#${view.id}` ? "page" : null;
  if (view.id === "failures") showFailures(filters);
  if (view.id === "cases") (cases ??= unpackCases()).then(showCases);
  // An address that was seen before gets its scroll position back from the browser.
  if (!history.state) {
    history.replaceState({}, "");
    if (target && target !== view) target.scrollIntoView(); else scrollTo(0, 0);
    if (!document.activeElement.checkVisibility?.()) {
      view.tabIndex = -1;
      view.focus({ preventScroll: true });
    }
  }
}

function change(values, { isTyping = false } = {}) {
  const { id, filters } = address();
  for (const [name, value] of Object.entries({ page: "", ...values })) {  // back to page 1, unless given
    if (value) filters.set(name, value); else filters.delete(name);
  }
  const hash = `#${id}?${filters}`.replace(/\?$/, "");
  // While the user types, one entry of the browser's history is reused, so Back undoes the whole word.
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", hash);
  show();
}

// Sets a view's controls from the address, and returns the rows that its menus admit.
function filtered(view, rows, filters) {
  const selects = all("select", view);
  for (const select of selects) {
    const wanted = filters.get(select.name) ?? "";
    select.cachedValues ??= [...new Set(rows.map(row => row[select.name]))].sort(collator.compare);
    const values = [...new Set(["", ...select.cachedValues, wanted])];
    select.replaceChildren(...values.map(value => new Option(value || "all", value)));
    select.value = wanted;
    select.parentElement.hidden = values.length === 1;  // the menu would offer only "all"
  }
  const chosen = selects.filter(select => select.value).map(select => [select.name, select.value]);
  return rows.filter(row => chosen.every(([name, value]) => row[name] === value));
}

function showFailures(filters) {
  const rows = all(".failure").map(card => ({ ...card.dataset, card }));
  if (!rows.length) return;
  const shown = new Set(filtered(byId("failures"), rows, filters));
  for (const row of rows) row.card.hidden = !shown.has(row);
  for (const group of all(".failure-group")) group.hidden = !group.querySelector(".failure:not([hidden])");
  byId("no-failure").hidden = shown.size > 0;
}

async function unpackCases() {
  const bytes = Uint8Array.from(atob(table.tBodies[0].dataset.rows), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const columns = await new Response(stream).json();
  const rows = columns.case.map(() => ({}));
  for (const [name, values] of Object.entries(columns)) {
    values.forEach((value, at) => rows[at][name] = value);
  }
  for (const row of rows) {
    const texts = [row.case, row.run, row.device, row.kind, row.driver, row.impl, row.verdict, row.group, row.form, row.diagnosis, row.detail];
    row.text = texts.join(" ").toLowerCase();
  }
  return rows;
}

function showCases(rows) {
  const { filters } = address(), view = byId("cases");
  const search = view.querySelector("input");
  search.value = filters.get("words") ?? "";
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const kernel = filters.get("kernel");  // from a link of the Kernels view
  const found = filtered(view, rows, filters)
    .filter(row => words.every(word => row.text.includes(word)) && (!kernel || row.kernels.split(" ").includes(kernel)));
  const [, minus, column] = (filters.get("sort") ?? "verdict").match(/^(-?)(.*)$/s);
  found.sort(ordering(column, minus ? -1 : 1));
  for (const header of table.tHead.rows[0].cells) {
    header.ariaSort = header.dataset.column !== column ? null : minus ? "descending" : "ascending";
  }
  const pages = Math.ceil(found.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(parseInt(filters.get("page")) || 1, pages)), first = (page - 1) * PAGE_ROWS;
  const shown = found.slice(first, first + PAGE_ROWS);
  table.tBodies[0].replaceChildren(...shown.map(caseRow));
  const [from, to, total] = [first + 1, first + shown.length, found.length].map(n => n.toLocaleString("en"));
  byId("count").value = shown.length ? `${from} to ${to} of ${total}${kernel ? ` that launched ${kernel}` : ""}` : "No case matches";
  Object.assign(byId("previous"), { disabled: page === 1, onclick: () => change({ page: page - 1 }) });
  Object.assign(byId("next"), { disabled: page >= pages, onclick: () => change({ page: page + 1 }) });
}

function ordering(column, direction) {
  return (a, b) => {
    const [x, y] = [a[column], b[column]];
    if (x === y) return 0;
    // Empty cells come last in both directions.
    if (x === null || x === "") return 1;
    if (y === null || y === "") return -1;
    if (column === "verdict") return direction * (WORST_FIRST.indexOf(x) - WORST_FIRST.indexOf(y));
    return direction * (typeof x === "number" ? x - y : collator.compare(x, y));
  };
}

function caseRow(row) {
  const digits = value => value?.toLocaleString("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
  const cell = (textContent, className = "") => make("td", { textContent: textContent ?? "", className });
  const notes = [row.group, row.form, row.bound && `bound by ${row.bound}`, row.clock && `${row.clock} clock`];
  const detail = cell([row.detail, ...notes].filter(Boolean).join("; "));
  if (row.replay) {
    const replay = detail.appendChild(make("p", { className: "replay" }));
    replay.append(make("code", { textContent: row.replay }), make("button", { textContent: "Copy" }));
  }
  const numbers = [digits(row.seconds && row.seconds * 1e3), digits(row.rate), digits(row.operations), row.share?.toFixed(2)];
  const element = make("tr");
  element.append(
    make("th", { textContent: row.case, scope: "row" }), cell(row.verdict, row.verdict),
    cell(row.run), cell(row.impl), cell(row.stage), ...numbers.map(text => cell(text, "number")), detail);
  return element;
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served without HTTPS has no navigator.clipboard.
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  }
  button.onblur = () => button.textContent = "Copy";
}

addEventListener("click", ({ target }) => {
  if (target.matches(".replay button")) copy(target);
  const header = target.closest("[data-column]");
  if (header) change({ sort: (header.ariaSort === "ascending" ? "-" : "") + header.dataset.column });
});
addEventListener("input", ({ target }) => change({ [target.name]: target.value }, { isTyping: target.type === "search" }));
addEventListener("submit", event => event.preventDefault());
addEventListener("hashchange", show);
document.body.classList.add("scripted");
show();
