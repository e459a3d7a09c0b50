// Signing in, moving between pages, and the loop that keeps the open page current.

import { get } from "./api.js";
import { el, empty, field, fill, retime, reveal } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { overviewPage } from "./overview.js";
import { requestsPage } from "./requests.js";
import { sendPage } from "./send.js";

const POLL_MS = 1000;
const PAGES = { inbox: inboxPage, requests: requestsPage, overview: overviewPage, send: sendPage };
const [main, nav, who, link, trouble, count, skip] = [
  "main",
  "nav",
  "who",
  "link",
  "trouble",
  "count",
  "skip",
].map((id) => document.getElementById(id));

let door, session, page, pageName, timer;
let [running, again] = [false, false];

function report(problem) {
  const text = problem ? "Not live" : "Live";
  if (link.textContent !== text) link.textContent = text;
  link.className = `link ${problem ? "bad" : "good"}`;
  trouble.hidden = !problem;
  if (problem && trouble.textContent !== problem) trouble.textContent = problem;
}

// One round at a time, so that an old answer never overwrites a newer one.
async function refresh() {
  clearTimeout(timer);
  if (!session) return;
  if (running) return void (again = true);
  running = true;
  try {
    const [pulse] = await Promise.all([get("pulse"), page.refresh?.()]);
    count.textContent = pulse.waiting > 99 ? "99+" : pulse.waiting;
    document.title = pulse.waiting ? `(${pulse.waiting}) Tidegate` : "Tidegate";
    report(pulse.problem);
  } catch (error) {
    if (error.status === 401 && door.sign_in === "form") askForToken(error.message);
    else report(`${error.message} What you see may be out of date.`);
  }
  document.querySelectorAll("time").forEach(retime);
  timer = setTimeout(refresh, again ? 0 : POLL_MS * (document.hidden ? 10 : 1));
  [running, again] = [false, false];
}

function navigate() {
  if (!session) return;
  const [asked, query] = location.hash.slice(1).split("?");
  const offered = Object.hasOwn(PAGES, asked) && (asked !== "send" || door.sign_in === "picker");
  const name = offered ? asked : "inbox";
  if (name !== pageName) {
    [page, pageName] = [PAGES[name](session), name];
    fill(main, page.node);
    for (const tab of nav.children)
      tab.setAttribute("aria-current", tab.dataset.page === name ? "page" : "false");
  }
  page.go?.(new URLSearchParams(query));
  refresh();
}

// Nothing of the last person stays on the page.
function leave() {
  session = pageName = undefined;
  fill(main);
  document.title = "Tidegate";
}

async function enter() {
  leave();
  try {
    session = { ...(await get("session")), refresh };
  } catch (error) {
    if (door.sign_in === "form") return askForToken(error.message);
    return fill(
      main,
      empty("You are not signed in", `${error.message} Reload the page to try again.`),
    );
  }
  nav.hidden = false;
  if (door.sign_in !== "picker") {
    fill(
      who,
      el(
        "span.name",
        {},
        el("b", {}, reveal(session.who.id)),
        " ",
        reveal([session.who.tenant, ...session.who.roles].filter(Boolean).join(" · ")),
      ),
      door.sign_in === "form" && el("button.quiet", { onclick: () => askForToken() }, "Sign out"),
    );
  }
  navigate();
}

function askForToken(problem) {
  leave();
  sessionStorage.removeItem("token");
  nav.hidden = trouble.hidden = true;
  fill(who);
  fill(link);
  const token = el("input", { type: "password", autocomplete: "off", required: true });
  const submit = (event) => {
    event.preventDefault();
    const text = token.value.replace(/^\s*bearer\s/i, "").replace(/\s/g, "");
    if (!/^[\x21-\x7e]+$/.test(text)) return askForToken("That is not a token.");
    sessionStorage.token = text;
    enter();
  };
  fill(
    main,
    el(
      "div.page.narrow",
      {},
      el("h1", {}, "Sign in"),
      el("p.sub", {}, "Paste a token from your identity provider. It is kept in this tab only."),
      el(
        "form.panel",
        { onsubmit: submit },
        field("Token", token),
        el("div.buttons", {}, el("button.button.primary", {}, "Sign in")),
        problem && el("p.answer.bad", { role: "alert" }, problem),
      ),
    ),
  );
  token.focus();
}

function offerPicker({ principals }) {
  if (!principals.some(({ id }) => id === sessionStorage.principal))
    sessionStorage.principal = principals[0].id;
  const onchange = (event) => {
    sessionStorage.principal = event.target.value;
    enter();
  };
  fill(
    who,
    el(
      "label",
      {},
      el("span.name", {}, "Demo, acting as"),
      el(
        "select",
        { onchange, "aria-label": "Acting as" },
        principals.map(({ id, roles }) =>
          el(
            "option",
            { value: id, selected: id === sessionStorage.principal },
            `${id} (${roles.join(", ")})`,
          ),
        ),
      ),
    ),
  );
  nav.querySelector("[data-page=send]").hidden = false;
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
skip.addEventListener("click", () => main.focus());
try {
  door = await get("door");
  if (door.sign_in === "picker") offerPicker(door);
  if (door.sign_in === "form" && !sessionStorage.token) askForToken();
  else await enter();
} catch (error) {
  report(error.message);
}
