// The three ways in: an identity provider, a pasted token where none is set up, and the demo's list.

import { el, field } from "./dom.js";
import { begin } from "./oidc.js";

const signInPage = (text, control, problem, submit) =>
  el(
    "div.page.narrow",
    {},
    el("h1", {}, "Sign in"),
    el("p.sub", {}, text),
    el(
      "form.panel",
      {
        onsubmit(event) {
          event.preventDefault();
          submit();
        },
      },
      control,
      el("div.buttons", {}, el("button.button.primary", {}, "Sign in")),
      problem && el("p.answer.bad", { role: "alert" }, problem),
    ),
  );

export const providerPage = ({ problem, retry }) =>
  signInPage("Use your organisation's account.", null, problem, () =>
    begin().catch((error) => retry(error.message)),
  );

export function tokenPage({ problem, enter, retry }) {
  const token = el("input", { type: "password", autocomplete: "off", required: true });
  const text =
    "This desk has not set console.sign_in, so paste a token. It is kept in this tab only.";
  return signInPage(text, field("Token", token), problem, () => {
    const typed = token.value.replace(/^\s*bearer\s/i, "").replace(/\s/g, "");
    if (!/^[\x21-\x7e]+$/.test(typed)) return retry("That is not a token.");
    sessionStorage.token = typed;
    enter();
  });
}

export function picker(principals, enter) {
  if (!principals.some(({ id }) => id === sessionStorage.principal))
    sessionStorage.principal = principals[0].id;
  const onchange = (event) => {
    sessionStorage.principal = event.target.value;
    enter();
  };
  const option = ({ id, roles }) =>
    el(
      "option",
      { value: id, selected: id === sessionStorage.principal },
      `${id} (${roles.join(", ")})`,
    );
  return el(
    "label",
    {},
    el("span.name", {}, "Demo, acting as"),
    el("select", { onchange, "aria-label": "Acting as" }, principals.map(option)),
  );
}
