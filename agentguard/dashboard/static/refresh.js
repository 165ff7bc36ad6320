// Asks for the page again and changes only what differs, so that the reader keeps their scroll
// position, focus, open spans and half-typed filters.

const PAUSE_MS = 2000;
const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");

export function keepFresh(changed) {
  async function tick() {
    const began = performance.now();
    if (!document.hidden && (await refresh())) changed();
    // On a large store, watching takes at most a fifth of the server's time.
    setTimeout(tick, Math.max(PAUSE_MS, 4 * (performance.now() - began)));
  }
  if (main.dataset.stamp) setTimeout(tick, PAUSE_MS);
}

async function refresh() {
  let response, html;
  try {
    const headers = { "If-None-Match": main.dataset.stamp };
    response = await fetch(location.href, { headers, cache: "no-store" });
    html = await response.text();
  } catch {
    return fallBehind("Disconnected");
  }
  if (response.status === 304) return false;
  if (response.status === 401) return fallBehind("Signed out");
  const page = new DOMParser().parseFromString(html, "text/html");
  const fresh = page.querySelector("main");
  if (!fresh?.dataset.stamp) return fallBehind("Cannot refresh");
  keepingPlace(() => patch(main, fresh));
  patch(pulse, page.querySelector("#pulse"));
  return true;
}

function fallBehind(words) {
  pulse.dataset.state = "stale";
  pulse.textContent = words;
  main.dataset.stamp = "stale";
  return false;
}

// Rows that arrive above the one being read must not push it down.
function keepingPlace(change) {
  const rows = scrollY > 0 ? [...main.querySelectorAll("tr[id], details[id], section[id]")] : [];
  const top = (row) => row.getBoundingClientRect().top;
  const begun = rows.filter((row) => top(row) < innerHeight);
  const anchor = begun.find((row) => top(row) >= 0) ?? begun.at(-1);
  const before = anchor && top(anchor);
  change();
  if (anchor?.isConnected) scrollBy(0, top(anchor) - before);
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (old.hasAttribute("data-chart")) {
    old.dataset.chart = fresh.dataset.chart;
    old.ariaLabel = fresh.getAttribute("aria-label");
  } else if (!old.hasAttribute("data-keep") && !old.isEqualNode(fresh)) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// Children are paired by id, and otherwise by their order among those with the same tag.
function patchChildren(old, fresh) {
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const waiting = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = waiting.get(keyOf(node))?.shift();
    if (match) patch(match, node);
    return match ?? node;
  });
  for (const node of [...waiting.values()].flat()) node.remove();
  // Moving an element drops its focus and selection, so text moves around elements instead.
  let next = old.firstElementChild;
  let previous = null;
  for (const node of wanted) {
    if (node === next) next = next.nextElementSibling;
    else if (node !== (previous ? previous.nextSibling : old.firstChild)) {
      previous ? previous.after(node) : old.prepend(node);
    }
    previous = node;
  }
}
