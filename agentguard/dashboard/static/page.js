// The few controls that are not links or forms.

import { drawCharts } from "./charts.js";
import { keepFresh } from "./refresh.js";

const root = document.documentElement;
const systemDark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const system = systemDark.matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Going back to the system's theme follows the system again.
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
  drawCharts();
}

function expandSpans(button) {
  const open = button.textContent === "Expand all";
  for (const span of document.querySelectorAll("details.span")) span.open = open;
  button.textContent = open ? "Collapse all" : "Expand all";
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("#theme")) switchTheme();
  if (target.id === "expand") expandSpans(target);
});
addEventListener("hashchange", openTarget);
systemDark.addEventListener("change", drawCharts);

openTarget();
drawCharts();
keepFresh(drawCharts);
