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
let shownHash;  // it lags behind the address while a view is being changed

function address() {
  const [, id, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { id, filters: new URLSearchParams(query) };
}

async function show() {
  const { id, filters } = address(), { hash } = location, visit = history.state;
  shownHash = null;
  const target = byId(id), view = target?.closest("section") ?? byId("summary");
  for (const section of all("section")) section.classList.toggle("current", section === view);
  for (const link of all("nav a")) link.ariaCurrent = link.hash === `#${view.id}` ? "page" : null;
  for (const input of all("[name=words]", view)) input.value = filters.get("words") ?? "";
  if (view.id === "failures") showFailures(filters);
  if (view.classList.contains("searchable")) showFound(view, filters);
  if (view.id === "cases") showCases(await (cases ??= unpackCases()));
  if (location.hash !== hash) return;  // the reader left while the cases were being unpacked
  shownHash = hash;
  if (visit) return scrollTo(0, visit.top);
  if (target && target !== view) target.scrollIntoView(); else scrollTo(0, 0);
  history.replaceState({ top: scrollY }, "");
  if (!document.activeElement.checkVisibility?.()) {
    view.tabIndex = -1;
    view.focus({ preventScroll: true });
  }
}

function rememberPosition() {
  if (location.hash === shownHash) history.replaceState({ ...history.state, top: scrollY }, "");
}

function change(values, { isTyping = false } = {}) {
  const { id, filters } = address();
  for (const [name, value] of Object.entries({ page: "", ...values })) {  // back to page 1, unless given
    if (value) filters.set(name, value); else filters.delete(name);
  }
  const hash = `#${id}?${filters}`.replace(/\?$/, "");
  // While the user types, one entry of the browser's history is reused, so Back undoes the whole word.
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping, top: scrollY }, "", hash);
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

function wordsOf(filters) {
  return (filters.get("words") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
}

// Searches a model's nodes or a runtime's kernels, and sorts their tables.
function showFound(view, filters) {
  const words = wordsOf(filters), entries = all("[data-words]", view);
  for (const entry of entries) {
    entry.hidden = !words.every(word => entry.dataset.words.toLowerCase().includes(word));
  }
  for (const group of all(".entries", view)) {
    group.hidden = !group.querySelector("[data-words]:not([hidden])");
    if (group.matches("details") && words.length) group.open = true;
  }
  const found = entries.filter(entry => !entry.hidden).length;
  view.querySelector("output").value = words.length ? `${found} of ${entries.length} match` : "";
  for (const sortable of all("table:has([data-column])", view)) sortRows(sortable, filters);
}

function sortRows(sortable, filters) {
  const [column, direction] = markSorting(sortable, filters.get("sort") ?? "");
  const at = [...sortable.tHead.rows[0].cells].findIndex(header => header.dataset.column === column);
  const valueOf = cell => cell.dataset.number ? Number(cell.dataset.number) : cell.dataset.text ?? null;
  sortable.firstOrder ??= [...sortable.tBodies[0].rows];
  const rows = sortable.firstOrder.map(element => ({ element, value: at < 0 ? null : valueOf(element.cells[at]) }));
  sortable.tBodies[0].append(...rows.sort(ordering("value", direction)).map(row => row.element));
}

// `sort` is a column's name, with a minus before it for the descending order.
function markSorting(sortable, sort) {
  const [, minus, column] = sort.match(/^(-?)(.*)$/s);
  for (const header of sortable.tHead.rows[0].cells) {
    header.ariaSort = header.dataset.column !== column ? null : minus ? "descending" : "ascending";
  }
  return [column, minus ? -1 : 1];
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
  const words = wordsOf(filters);
  // These two come from links of the Kernels view.
  const kernel = filters.get("kernel"), failedIn = filters.get("failed_in");
  const found = filtered(view, rows, filters)
    .filter(row => words.every(word => row.text.includes(word)))
    .filter(row => !kernel || row.kernels.split(" ").includes(kernel))
    .filter(row => !failedIn || row.failed_in.includes(failedIn));
  const which = kernel ? ` that launched ${kernel}` : failedIn ? ` that failed in ${failedIn}` : "";
  found.sort(ordering(...markSorting(table, filters.get("sort") ?? "verdict")));
  const pages = Math.ceil(found.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(parseInt(filters.get("page")) || 1, pages)), first = (page - 1) * PAGE_ROWS;
  const shown = found.slice(first, first + PAGE_ROWS);
  table.tBodies[0].replaceChildren(...shown.map(caseRow));
  const [from, to, total] = [first + 1, first + shown.length, found.length].map(n => n.toLocaleString("en"));
  byId("count").value = shown.length ? `${from} to ${to} of ${total}${which}` : "No case matches";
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
  const element = make("tr"), name = make("th", { scope: "row" });
  name.append(...row.case.split(/(?<=[_.-])/).flatMap(part => [part, make("wbr")]));
  element.append(
    name, cell(row.verdict, row.verdict),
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
  rememberPosition();
  const header = target.closest("[data-column]");
  if (!header) return;
  const descends = header.ariaSort ? header.ariaSort === "ascending" : "largestFirst" in header.dataset;
  change({ sort: (descends ? "-" : "") + header.dataset.column });
});
addEventListener("input", ({ target }) => change({ [target.name]: target.value }, { isTyping: target.type === "search" }));
addEventListener("submit", event => event.preventDefault());
addEventListener("hashchange", show);
// After Back, the browser would scroll while the other view is still shown, and so stop short.
history.scrollRestoration = "manual";
addEventListener("scrollend", rememberPosition);
document.body.classList.add("scripted");
show();
