// The table of all cases: filters, sorts and shows one page of rows at a time.
"use strict";
const PAGE = 25;
const WORST_FIRST = ["fail", "crash", "timeout", "unfinished", "permitted", "stand-in", "exact", "unsupported"];
const table = document.getElementById("all-cases");
const filters = document.getElementById("filters");
const [previous, next, count] = ["previous", "next", "count"].map(id => document.getElementById(id));
const selects = [...filters.querySelectorAll("select")];
const collator = new Intl.Collator("en", { numeric: true });
let rows = [], chosen = [], first = 0, column = "verdict", direction = 1;

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).json()).map(([stage, id, run, impl, verdict, seconds, rate, share, detail, replay]) => (
    { stage, case: id, layer: id.split("-")[0], run, impl, verdict, seconds, rate, share, detail, replay }));
}

function compare(a, b) {
  const [x, y] = [a[column], b[column]];
  if (x === y) return 0;
  // Empty cells come last in both directions.
  if (x === null || x === "") return 1;
  if (y === null || y === "") return -1;
  if (column === "verdict") return direction * (WORST_FIRST.indexOf(x) - WORST_FIRST.indexOf(y));
  return direction * (typeof x === "number" ? x - y : collator.compare(x, y));
}

function sort() {
  rows.sort(compare);
  for (const header of table.tHead.rows[0].cells) {
    const order = direction > 0 ? "ascending" : "descending";
    header.setAttribute("aria-sort", header.dataset.column === column ? order : "none");
  }
  filter();
}

function filter() {
  const words = filters.elements.words.value.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = selects.filter(select => select.value).map(select => [select.name, select.value]);
  chosen = rows.filter(row =>
    wanted.every(([name, value]) => String(row[name]) === value) &&
    words.every(word => `${row.case} ${row.impl} ${row.detail}`.toLowerCase().includes(word)));
  show(0);
}

function show(from) {
  first = from;
  const page = chosen.slice(first, first + PAGE);
  table.tBodies[0].replaceChildren(...page.map(line));
  const number = value => value.toLocaleString("en");
  count.value = page.length
    ? `${number(first + 1)} to ${number(first + page.length)} of ${number(chosen.length)}`
    : "No case matches";
  previous.disabled = first === 0;
  next.disabled = first + PAGE >= chosen.length;
}

function line(row) {
  const element = document.createElement("tr");
  const cell = (textContent, className = "") => Object.assign(element.insertCell(), { textContent, className });
  const digits = value => value?.toLocaleString("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
  cell(row.verdict, row.verdict);
  cell(row.case, "long");
  cell(`[${row.run}]`);
  cell(row.impl, "name");
  cell(row.stage);
  for (const text of [digits(row.seconds && row.seconds * 1e3), digits(row.rate), row.share?.toFixed(2)]) {
    cell(text ?? "", "number");
  }
  const detail = cell(row.detail, "long");
  if (row.replay) {
    const [fold, summary, command] = ["details", "summary", "pre"].map(tag => document.createElement(tag));
    summary.textContent = "replay";
    Object.assign(command, { textContent: row.replay, className: "replay" });
    fold.append(summary, command);
    detail.append(fold);
  }
  return element;
}

unpack(table.tBodies[0].dataset.rows).then(unpacked => {
  rows = unpacked;
  for (const select of selects) {
    const values = [...new Set(rows.map(row => String(row[select.name])))].sort(collator.compare);
    select.append(...values.map(value => new Option(value, value)));
  }
  filters.addEventListener("input", filter);
  filters.addEventListener("change", filter);
  filters.addEventListener("submit", event => event.preventDefault());
  previous.addEventListener("click", () => show(first - PAGE));
  next.addEventListener("click", () => show(first + PAGE));
  for (const header of table.tHead.rows[0].cells) {
    header.addEventListener("click", () => {
      direction = header.dataset.column === column ? -direction : 1;
      column = header.dataset.column;
      sort();
    });
  }
  sort();
});
