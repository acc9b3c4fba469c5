// What every page does: keys, copying, parts that load late, and parts that stay live.

const POLL_MS = 1000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function complain(message) {
  Object.assign(document.getElementById("trouble"), { textContent: message ?? "", hidden: !message });
}

// Throws an Error whose message is fit to show.
async function ask(address, options) {
  const reply = await fetch(address, options).catch(() => {
    throw new Error("The service does not answer. Check that `tiletune serve` is running.");
  });
  if (reply.ok) return reply;
  const { detail } = await reply.json().catch(() => ({}));
  const reason = Array.isArray(detail) ? `${detail[0].loc.slice(1).join(".")}: ${detail[0].msg}` : detail;
  const error = new Error(reason ?? `The service answered ${reply.status} ${reply.statusText}. Try again.`);
  throw Object.assign(error, { status: reply.status });
}

const ACTIONS = {
  async copy(button) {
    const code = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(code);
    // Over plain HTTP there is no clipboard, and the text stays selected.
    await navigator.clipboard?.writeText(code.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  },
  async cancel(button) {
    if (!confirm("Cancel this job? What it has found so far is kept.")) return;
    await ask(`/v1/jobs/${button.dataset.cancel}`, { method: "DELETE" });
    await refresh();
  },
  async signOut() {
    await ask("/v1/session", { method: "DELETE" });
    location.assign("/");
  },
};

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const action = Object.keys(button?.dataset ?? {}).find((name) => name in ACTIONS);
  if (action) ACTIONS[action](button).catch((error) => complain(error.message));
  // A whole row opens its link, unless the click was on another or selected some text.
  if (!target.closest("a, button") && getSelection().isCollapsed) target.closest(".opens")?.querySelector("a.row").click();
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const step = { j: 1, k: -1 }[event.key];
  const keyed = all("[data-key]").find((element) => element.dataset.key === event.key);
  if (step) {
    const rows = all("a.row");
    rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
  } else if (keyed) {
    event.preventDefault();
    event.key === "/" ? keyed.focus() : keyed.click();
  }
});

for (const form of all("[data-filters]")) {
  // The arrow keys change a closed list at each press, so from the keyboard it is Enter that applies it.
  let pointed = false;
  form.addEventListener("pointerdown", () => (pointed = true));
  form.addEventListener("keydown", (event) => {
    pointed = false;
    if (event.key !== "Enter" || !event.target.matches("select")) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("change", ({ target }) => pointed && target.matches("select") && form.requestSubmit());
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}

const nearby = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => load(entry.target)),
  { rootMargin: "200px" },
);

async function load(part) {
  nearby.unobserve(part);
  try {
    part.innerHTML = await (await ask(part.dataset.load)).text();
  } catch (error) {
    part.firstElementChild.textContent = `${error.message} Then reload this page.`;
  }
  part.removeAttribute("aria-busy");
}

// The time left follows from the pace between the first and the latest progress that this page has seen.
const progress = [];

function estimateTimeLeft() {
  const stat = document.querySelector("[data-done]");
  if (!stat) return;
  const now = { done: Number(stat.dataset.done), at: performance.now() / 1000 };
  if (now.done < progress.at(-1)?.done) progress.length = 0;
  if (now.done !== progress.at(-1)?.done) progress.push(now);
  const [first, last] = [progress[0], progress.at(-1)];
  if (first === last) return;
  const seconds = Math.max(1, ((1 - last.done) * (last.at - first.at)) / (last.done - first.done));
  const text = seconds < 120 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`;
  Object.assign(stat.querySelector("strong"), { textContent: `about ${text}`, className: "" });
  stat.querySelector("small").textContent = "at its pace since you opened this page";
}

// As the server sent them: scripts then change the parts themselves.
const sent = new Map(all("[data-live]").map((part) => [part.id, part.outerHTML]));

function replace(part, fresh) {
  const focusable = "a, button, [tabindex]";
  const focus = all(focusable, part).indexOf(document.activeElement);
  const scrolls = all(".scroll", part).map((box) => box.scrollLeft);
  sent.set(part.id, fresh.outerHTML);
  part.replaceWith(fresh);
  all(".scroll", fresh).forEach((box, index) => (box.scrollLeft = scrolls[index] ?? 0));
  all(focusable, fresh)[focus]?.focus({ preventScroll: true });
}

async function refresh() {
  const page = new DOMParser().parseFromString(await (await ask(location.href)).text(), "text/html");
  document.title = page.title;
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    const selected = !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
    if (!selected && fresh.outerHTML !== sent.get(part.id)) replace(part, fresh);
  }
  arrive();
}

function arrive() {
  all("[data-load][aria-busy]").forEach((part) => nearby.observe(part));
  estimateTimeLeft();
  dispatchEvent(new Event("arrived"));
}

async function stayLive() {
  let failed = false;
  while (document.querySelector("[data-live]")) {
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    if (document.hidden) continue;
    try {
      await refresh();
      if (failed) complain(null);
      failed = false;
    } catch (error) {
      if (error.status === 401) return location.reload();
      complain(`This page is no longer live. ${error.message}`);
      failed = true;
    }
  }
}

addEventListener("DOMContentLoaded", () => {
  arrive();
  stayLive();
});
