// Keeps the preview in step with the form, and sends the job that the preview describes.
{
  const TYPING_MS = 250;
  const [form, preview, submit] = ["job", "preview", "submit"].map((id) => document.getElementById(id));
  let edits = 0;
  let shown = -1; // the edit that the preview shows
  let timer, idempotencyKey;

  function refuse(message) {
    preview.replaceChildren(Object.assign(document.createElement("p"), { className: "notice bad", textContent: message }));
  }

  async function update() {
    const edit = edits;
    preview.setAttribute("aria-busy", "true");
    try {
      const [file] = form.elements.file.files;
      if (file?.size > form.dataset.maxFileBytes) {
        throw new Error(`${file.name} is too large to upload. Run \`tiletune tune --from FILE --server URL\` instead.`);
      }
      const html = await (await ask("/jobs/preview", { method: "POST", body: new FormData(form) })).text();
      if (edit !== edits) return;
      preview.innerHTML = html;
      shown = edit;
    } catch (error) {
      if (edit !== edits) return;
      refuse(error.message);
    }
    preview.removeAttribute("aria-busy");
    submit.textContent = preview.querySelector("[data-job]")?.dataset.label ?? "Tune";
    // Sending the same preview twice makes one job.
    idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  }

  form?.addEventListener("input", () => {
    edits++;
    clearTimeout(timer);
    timer = setTimeout(update, TYPING_MS);
  });

  form?.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });

  form?.addEventListener("submit", async (event) => {
    event.preventDefault();
    clearTimeout(timer);
    const unseen = shown !== edits;
    if (unseen) await update();
    const job = shown === edits && preview.querySelector("[data-job]")?.dataset;
    // Nothing is left out of a job before its owner has seen that it will be.
    if (!job || (unseen && "partial" in job)) return preview.scrollIntoView({ block: "nearest" });
    try {
      const headers = { "Content-Type": "application/json", "Idempotency-Key": idempotencyKey };
      const reply = await ask("/v1/jobs", { method: "POST", headers, body: job.job });
      location.assign(`/jobs/${(await reply.json()).id}`);
    } catch (error) {
      complain(error.message);
    }
  });

  if (form) addEventListener("pageshow", update);
}
