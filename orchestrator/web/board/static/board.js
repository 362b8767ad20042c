// Live updates, search as you type and bulk selection. Every page works without this file.
"use strict";

const PULSE_MS = 5000;
const SENDING_MS = 60000;
const TYPING_MS = 200;
const main = document.getElementById("main");
let asked = 0;
let sentAt = -Infinity;

document.documentElement.classList.add("js");

// Make `old` look like `fresh` by changing only what differs, so that focus, ticks and typed text stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const isTheUsers = old.matches("input:not([type=hidden]), textarea") || old === document.activeElement && old.matches("select");
  // A second click on a slow form must carry the token of the first.
  const isBeingSent = old.matches("input[name=once]") && performance.now() - sentAt < SENDING_MS;
  if (isTheUsers || isBeingSent || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const child of [...old.childNodes].reverse()) {
    const key = keyOf(child);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.pop();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const left of spare.values()) left.forEach((child) => child.remove());
  let next = old.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}

// A button is never turned into another one under the pointer: a form is known by what it does.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const does = node.matches("form") ? node.querySelector("button")?.value : node.getAttribute("name");
  return `${node.nodeName} ${node.getAttribute("id") ?? does ?? ""}`;
}

async function read(address) {
  const reply = await fetch(address, { redirect: "error", signal: AbortSignal.timeout(30000) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.text();
}

async function reload() {
  const turn = ++asked;
  const page = new DOMParser().parseFromString(await read(location.href), "text/html");
  if (turn !== asked) return;
  const focused = document.activeElement;
  morph(main, page.getElementById("main"));
  document.title = page.title;
  // Moving a row takes the focus from it.
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  countPicked();
}

async function inTouch(work) {
  const failed = await work().then(() => false, () => true);
  document.getElementById("offline").hidden = !failed;
}

async function pulse() {
  if (document.hidden) return;
  await inTouch(async () => {
    if ((await read("/pulse")) !== main.dataset.stamp) await reload();
  });
}

async function keepUp() {
  await pulse();
  setTimeout(keepUp, PULSE_MS);
}

function search(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  history.replaceState(null, "", location.pathname + (query && `?${query}`));
  inTouch(reload);
}

function boxes() {
  return [...main.querySelectorAll("td.pick input")];
}

function countPicked() {
  const all = document.getElementById("all");
  if (!all) return;
  const count = boxes().filter((box) => box.checked).length;
  all.checked = count > 0 && count === boxes().length;
  all.indeterminate = count > 0 && !all.checked;
  document.getElementById("picked").textContent = `${count} selected`;
}

document.addEventListener("submit", () => (sentAt = performance.now()));
// A page that Back brings out of the browser's memory is a new visit, and what it sends is no copy.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  sentAt = -Infinity;
  document.querySelectorAll("input[name=once]").forEach((token) => (token.value += "+"));
});

let typing;
main.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-search]")) return;
  clearTimeout(typing);
  typing = setTimeout(search, TYPING_MS, target.form);
});

main.addEventListener("change", ({ target }) => {
  if (target.id === "all") boxes().forEach((box) => (box.checked = target.checked));
  if (target.dataset.addsTo && target.value.trim()) {
    const list = document.getElementById(target.dataset.addsTo);
    list.value = `${list.value.trim()}\n${target.value}`.trim();
    target.value = "";
  }
  countPicked();
});

document.addEventListener("keydown", (event) => {
  const box = document.getElementById("q");
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (event.key === "/" && box && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    box.select();
    box.focus();
  } else if (event.key === "Escape") {
    main.querySelectorAll(".careful[open]").forEach((details) => (details.open = false));
  } else if (event.key === "Enter" && event.target.matches(".pick input")) {
    event.preventDefault(); // It would press Refresh.
  }
});

// A notice belongs to one action, and must not come back with a reload or a shared link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}
countPicked();
if (main.dataset.stamp) {
  setTimeout(keepUp, PULSE_MS);
  document.addEventListener("visibilitychange", pulse);
}
