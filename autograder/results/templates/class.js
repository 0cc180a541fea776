const table = document.getElementById("class");
const rows = [...table.tBodies[0].rows];
const plain = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
const texts = rows.map((row) => plain(`${row.cells[0].textContent} ${row.cells[1].textContent} ${row.dataset.also}`));

document.getElementById("search").addEventListener("input", (event) => {
  const words = plain(event.target.value).split(/\s+/);
  rows.forEach((row, i) => (row.hidden = !words.every((word) => texts[i].includes(word))));
  document.getElementById("found").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length}.`;
});

const headings = [...table.tHead.rows[0].cells];
headings.forEach((heading, column) =>
  heading.querySelector("button")?.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const text = (row) => row.cells[column]?.textContent ?? "";
    const number = (row) => parseFloat(text(row).replace("✎", ""));
    // Rows without a number come last, either way.
    const byNumber = (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b)) || 0;
    const byText = (a, b) => sign * text(a).localeCompare(text(b));
    table.tBodies[0].replaceChildren(...[...rows].sort(column < 2 ? byText : byNumber));
  }),
);
