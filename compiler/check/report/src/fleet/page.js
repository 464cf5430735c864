const filter = document.getElementById("filter");
const rows = Array.from(document.querySelectorAll(".row"), row => [row, row.textContent.toLowerCase()]);
function apply() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const [row, text] of rows) row.hidden = !words.every(word => text.includes(word));
  const shown = rows.filter(([row]) => !row.hidden).length;
  document.getElementById("shown").textContent = filter.value ? `${shown} of ${rows.length} rows` : "";
}
function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (!(target instanceof HTMLDetailsElement)) return;
  target.open = true;
  target.hidden = false;
  target.scrollIntoView();
}
filter.value = new URLSearchParams(location.search).get("q") ?? "";
filter.hidden = false;
filter.addEventListener("input", apply);
addEventListener("hashchange", reveal);
apply();
reveal();
