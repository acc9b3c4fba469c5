{
  const asked = URL.parse(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  const next = asked?.origin === location.origin ? asked.href : "/";

  // A link from another site arrives without the cookie, which a request from this page does carry.
  fetch("/fleet", { headers: { Accept: "text/html" }, redirect: "manual" }).then((reply) => {
    if (reply.ok) location.replace(next);
  });

  document.getElementById("sign-in").addEventListener("submit", async (event) => {
    event.preventDefault();
    const headers = { Authorization: `Bearer ${document.getElementById("token").value.trim()}` };
    try {
      await ask("/v1/session", { method: "POST", headers });
      location.replace(next);
    } catch (error) {
      complain(error.status === 401 ? "This token is not known here, or has been revoked. Copy it again." : error.message);
    }
  });
}
