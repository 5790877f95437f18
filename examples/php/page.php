<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Notes</title>
<link rel="icon" href="data:,">
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
  body { max-width: 34rem; margin: 2rem auto; padding: 0 1rem; }
  form { display: flex; flex-wrap: wrap; gap: 0.5rem; align-items: baseline; margin: 1rem 0; }
  input, button { font: inherit; padding: 0.3rem 0.7rem; }
  .wide { flex: 1; }
  ul { padding: 0; list-style: none; overflow-wrap: anywhere; }
  li { padding: 0.5rem 0; border-top: 1px solid #8884; }
</style>
<h1>Notes</h1>

<?php if ($user === null): ?>
<form method="post" action="/login">
  <input id="name" name="name" class="wide" aria-label="Your name" placeholder="Your name" pattern="\w{1,30}" required autofocus>
  <button>Sign in</button>
</form>
<?php else: ?>
<form method="post" action="/logout">
  <span class="wide">You are <b><?= htmlspecialchars($user) ?></b>, <span id="status">connecting</span>.</span>
  <button>Sign out</button>
</form>
<form id="write">
  <input id="to" name="to" size="8" aria-label="To" placeholder="To" pattern="\w{1,30}" required>
  <input id="text" name="text" class="wide" aria-label="Note" placeholder="Note" maxlength="200" required>
  <button>Send</button>
</form>
<h2>For you</h2>
<ul id="notes"></ul>

<script type="module">
  const [url, user] = <?= json_encode([setting('SEQLINE_URL'), $user], JSON_HEX_TAG) ?>;
  const { Seqline } = await import(`${url}/seqline.js`);

  // There is no token: Seqline asks this site whose cookie it is.
  const client = new Seqline(url, { user, credentials: "include" });
  client.on("state", ({ status }) => {
    document.querySelector("#status").textContent = status === "closed" ? "signed out" : status;
  });

  client.inbox.watch(async () => {
    const response = await fetch("/notes", { signal: AbortSignal.timeout(10_000) });
    if (!response.ok) throw new Error(`no notes: ${response.status}`);
    const lines = (await response.json()).map(({ from, text }) =>
      Object.assign(document.createElement("li"), { textContent: `${from}: ${text}` }),
    );
    document.querySelector("#notes").replaceChildren(...lines.reverse());
  });

  document.querySelector("#write").addEventListener("submit", async (event) => {
    event.preventDefault();
    const response = await fetch("/notes", { method: "POST", body: new FormData(event.target) });
    if (response.ok) event.target.reset();
    else alert(await response.json());
  });
</script>
<?php endif ?>
