// Calls to the server as the person who is signed in.

import { exchange } from "./http.js";
import { renewIfDue } from "./oidc.js";

export async function call(path, body) {
  await renewIfDue();
  const headers = {};
  const { token, principal } = sessionStorage;
  if (token) headers.Authorization = `Bearer ${token}`;
  if (principal) headers["Tidegate-Demo-Principal"] = encodeURIComponent(principal);
  return exchange(path, { body, headers });
}

export const get = (view, query = {}) => call(`api/${view}?${new URLSearchParams(query)}`);

// Null for what does not exist, or is not this person's to see.
export const find = (view, query) =>
  get(view, query).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
