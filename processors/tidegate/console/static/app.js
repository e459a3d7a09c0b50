// Signing in, moving between pages, and the loop that keeps the open page current.

import { get } from "./api.js";
import { el, empty, fill, retime, reveal } from "./dom.js";
import { exchange } from "./http.js";
import { inboxPage } from "./inbox.js";
import { rememberFor } from "./memory.js";
import * as oidc from "./oidc.js";
import { anyLate, openOutbox } from "./outbox.js";
import { overviewPage } from "./overview.js";
import { requestsPage } from "./requests.js";
import { sendPage } from "./send.js";
import { picker, providerPage, tokenPage } from "./sign-in.js";
import { toolsPage } from "./tools.js";

const POLL_MS = 1000;
const PAGES = {
  inbox: inboxPage,
  requests: requestsPage,
  overview: overviewPage,
  tools: toolsPage,
  send: sendPage,
};
const NO_WORKERS =
  "The workers are not answering. What you sent is queued, and will be handled when they are back.";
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

const signsInHere = () => ["oidc", "form"].includes(door.sign_in);
const offers = (name) =>
  ({ send: door.sign_in === "picker", tools: session.may_pause })[name] ??
  Object.hasOwn(PAGES, name);

function report(problem, loading) {
  const text = problem ? "Not live" : loading ? "Loading" : "Live";
  if (link.textContent !== text) link.textContent = text;
  link.className = `link ${problem ? "bad" : loading ? "wait" : "good"}`;
  trouble.hidden = !problem;
  if (problem && trouble.textContent !== problem) trouble.textContent = problem;
}

// One round at a time, so that an old answer never overwrites a newer one.
async function refresh() {
  clearTimeout(timer);
  if (!session) return;
  if (running) return void (again = true);
  running = true;
  const asker = session;
  try {
    const pulse = await get("pulse");
    if (session === asker) await page.refresh?.(pulse);
    if (session === asker) {
      count.textContent = pulse.mine > 99 ? "99+" : pulse.mine;
      document.title = pulse.mine ? `(${pulse.mine}) Tidegate` : "Tidegate";
      report(pulse.problem ?? (anyLate() && !pulse.loading && NO_WORKERS), pulse.loading);
    }
  } catch (error) {
    if (error.status === 401 && signsInHere()) askToSignIn(error.message);
    else report(`${error.message} What you see may be out of date.`);
  }
  document.querySelectorAll("time").forEach(retime);
  timer = setTimeout(refresh, again ? 0 : POLL_MS * (document.hidden ? 10 : 1));
  [running, again] = [false, false];
}

function navigate() {
  if (!session) return;
  const [asked, query] = location.hash.slice(1).split("?");
  const name = offers(asked) ? asked : "inbox";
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
  openOutbox();
  fill(main);
  document.title = "Tidegate";
}

async function enter() {
  leave();
  try {
    session = { ...(await get("session")), refresh };
  } catch (error) {
    if (signsInHere()) return askToSignIn(error.message);
    return fill(
      main,
      empty("You are not signed in", `${error.message} Reload the page to try again.`),
    );
  }
  rememberFor(session.who);
  openOutbox(session);
  nav.hidden = false;
  for (const tab of nav.children) tab.hidden = !offers(tab.dataset.page);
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
      signsInHere() && el("button.quiet", { onclick: signOut }, "Sign out"),
    );
  }
  navigate();
}

// What the person had typed is kept for when they are back.
function askToSignIn(problem) {
  leave();
  sessionStorage.removeItem("token");
  sessionStorage.removeItem("renewal");
  nav.hidden = trouble.hidden = true;
  fill(who);
  fill(link);
  const form = door.sign_in === "oidc" ? providerPage : tokenPage;
  fill(main, form({ problem, enter, retry: askToSignIn }));
  main.querySelector("input, button").focus();
}

async function signOut() {
  const renewal = JSON.parse(sessionStorage.getItem("renewal"));
  sessionStorage.clear();
  sessionStorage.signedOut = true;
  askToSignIn();
  if (door.sign_in !== "oidc") return;
  await oidc
    .endSession(renewal)
    .catch((error) => askToSignIn(`You may still be signed in at the provider. ${error.message}`));
}

async function start() {
  if (door.sign_in === "picker") fill(who, picker(door.principals, enter));
  if (door.sign_in === "oidc") {
    try {
      await oidc.finish();
      // Someone who has signed out, or come Back from the provider, is not sent there unasked.
      const { token, signedOut, attempt } = sessionStorage;
      if (!token && !signedOut && !attempt) await oidc.begin();
    } catch (error) {
      return askToSignIn(error.message);
    }
  }
  if (signsInHere() && !sessionStorage.token) askToSignIn();
  else await enter();
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
skip.addEventListener("click", () => main.focus());
try {
  door = await exchange("api/door");
  await start();
} catch (error) {
  report(error.message);
}
