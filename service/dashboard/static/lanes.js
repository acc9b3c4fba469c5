// Picks out all that one lane holds. The chosen lane is part of the page's address.
{
  const field = document.getElementById("lane");
  const cells = all("[data-lanes]");

  function show(lane) {
    for (const cell of cells) cell.classList.toggle("dim", lane !== "" && !cell.dataset.lanes.split(" ").includes(lane));
  }

  if (field) {
    show((field.value = new URLSearchParams(location.search).get("lane") ?? ""));
    field.addEventListener("input", () => {
      show(field.value);
      history.replaceState(null, "", field.value ? `?lane=${field.value}` : location.pathname);
    });
    addEventListener("pointerover", ({ target }) => {
      show(target.closest("[data-lanes]")?.dataset.lanes.split(" ")[0] ?? field.value);
    });
  }
}
