// It runs before the first paint, so that a chosen theme does not flash.
document.documentElement.style.colorScheme = localStorage.theme ?? "";

addEventListener("click", ({ target }) => {
  if (!target.closest("[data-theme]")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.theme ?? system) === system) localStorage.theme = system === "dark" ? "light" : "dark";
  else delete localStorage.theme;
  document.documentElement.style.colorScheme = localStorage.theme ?? "";
  dispatchEvent(new Event("themed"));
});
