// Picks out all that one lane holds. The chosen lane is part of the page's address.
{
  const field = document.getElementById("lane");
  const patches = all("[data-lane]");

  function show(lane) {
    for (const patch of patches) patch.classList.toggle("dim", lane !== "" && patch.dataset.lane !== lane);
  }

  if (field) {
    show((field.value = new URLSearchParams(location.search).get("lane") ?? ""));
    field.addEventListener("input", () => {
      show(field.value);
      history.replaceState(null, "", field.value ? `?lane=${field.value}` : location.pathname);
    });
    addEventListener("pointerover", ({ target }) => {
      show(target.dataset.lane ?? field.value);
    });
  }
}
