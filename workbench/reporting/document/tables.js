// A click on a heading sorts its table, and a long table gets a box that filters its rows.
const MOST_ROWS_UNFILTERED = 7;
const collator = new Intl.Collator("en", { numeric: true });
const figure = (text) => parseFloat(text.replace(/,(?=\d{3})/g, ""));

// Figures come before words, and empty cells last, in either direction.
function compare(a, b, sign) {
  const [x, y] = [figure(a), figure(b)];
  return !a - !b || isNaN(x) - isNaN(y) || sign * (x - y || collator.compare(a, b));
}

function addSorting(table, rows) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      const text = (row) => row.cells[heading.cellIndex].textContent;
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      rows.sort((a, b) => compare(text(a), text(b), sign));
      rows.forEach((row) => table.tBodies[0].append(row));
    });
  }
}

// A short dtype such as f16 is spelt out, so that either spelling finds both.
const DTYPES = { f: "float", fp: "float", bf: "bfloat", i: "int", u: "uint" };
const spelt = (word) => word.replace(/^(fp?|bf|i|u)(8|16|32|64)$/, (_, kind, bits) => DTYPES[kind] + bits);
const words = (text) => text.toLowerCase().split(/[^\p{L}\p{N}.]+/u).filter(Boolean).map(spelt);

function addFilter(table, rows) {
  const box = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows" });
  const count = document.createElement("output");
  box.setAttribute("aria-label", box.placeholder);
  box.addEventListener("input", () => {
    const wanted = words(box.value);
    for (const row of rows) {
      const own = [...row.cells].flatMap((cell) => words(cell.textContent));
      row.hidden = !wanted.every((word) => own.some((each) => each.startsWith(word)));
    }
    count.value = box.value && `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  });
  table.before(box, count);
}

for (const table of document.querySelectorAll("table")) {
  const rows = [...table.tBodies[0].rows];
  addSorting(table, rows);
  if (rows.length > MOST_ROWS_UNFILTERED) addFilter(table, rows);
}
