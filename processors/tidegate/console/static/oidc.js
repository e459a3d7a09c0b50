// OpenID Connect's code flow with PKCE. The tokens stay in this tab, and are never a cookie.

import { Refused, exchange } from "./http.js";

const RENEW_EARLY_SECONDS = 60;
const HOME = location.origin + location.pathname;

const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
const stored = (name) => JSON.parse(sessionStorage.getItem(name));
const provider = () => exchange("api/sign-in");

function go(endpoint, parameters) {
  const url = new URL(endpoint);
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  location.assign(url);
}

export async function begin() {
  if (!isSecureContext) throw new Refused(0, "Signing in needs the console to be served by HTTPS.");
  const { authorize, parameters } = await provider();
  const [state, verifier] = [random(), random()];
  const challenge = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  sessionStorage.attempt = JSON.stringify({ state, verifier, place: location.hash });
  go(authorize, {
    ...parameters,
    response_type: "code",
    redirect_uri: HOME,
    state,
    code_challenge: base64url(challenge),
    code_challenge_method: "S256",
  });
}

// Takes the provider's answer, if this page load is one, and returns to where the person was.
export async function finish() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const attempt = stored("attempt");
  sessionStorage.removeItem("attempt");
  history.replaceState(null, "", HOME + (attempt?.place ?? ""));
  if (attempt?.state !== answer.get("state")) {
    if (sessionStorage.token) return; // Back has led through the provider's page.
    throw new Refused(401, "That sign-in was not started in this tab.");
  }
  if (!answer.has("code")) {
    const why = answer.get("error_description") ?? answer.get("error");
    throw new Refused(401, `The identity provider did not sign you in: ${why}`);
  }
  await obtain({ code: answer.get("code"), code_verifier: attempt.verifier, redirect_uri: HOME });
}

async function obtain(grant, earlier) {
  const answer = await exchange("api/sign-in", { body: JSON.stringify(grant) });
  const life = answer.expires_in ?? 2 * RENEW_EARLY_SECONDS;
  sessionStorage.token = answer.access_token;
  sessionStorage.renewal = JSON.stringify({
    refresh_token: answer.refresh_token ?? earlier?.refresh_token,
    id_token: answer.id_token ?? earlier?.id_token,
    due: Date.now() + 1000 * Math.max(life - RENEW_EARLY_SECONDS, life / 2),
  });
}

// Calls share one renewal, because a provider may take each refresh token only once.
let renewing;
export async function renewIfDue() {
  const renewal = stored("renewal");
  if (!renewal?.refresh_token || Date.now() < renewal.due) return;
  renewing ??= obtain({ refresh_token: renewal.refresh_token }, renewal)
    .catch((error) => {
      // While the provider is only unreachable, the token in hand may still be good.
      if (error.status === 401) throw error;
    })
    .finally(() => (renewing = null));
  await renewing;
}

export async function endSession(renewal) {
  const { end_session, parameters } = await provider();
  if (!end_session) return;
  go(end_session, {
    client_id: parameters.client_id,
    post_logout_redirect_uri: HOME,
    ...(renewal?.id_token && { id_token_hint: renewal.id_token }),
  });
}
