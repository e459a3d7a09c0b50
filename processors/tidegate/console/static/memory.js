// What this tab remembers for the person at it. It outlasts Back, a reload and a new sign-in.

let owner = "";
const place = (key) => `kept ${owner} ${key}`;

export const rememberFor = (who) => (owner = JSON.stringify([who.tenant, who.id]));
export const recall = (key) => JSON.parse(sessionStorage.getItem(place(key)));
export const forget = (key) => sessionStorage.removeItem(place(key));
export const remember = (key, value) => sessionStorage.setItem(place(key), JSON.stringify(value));

export const keysUnder = (prefix) =>
  Object.keys(sessionStorage)
    .filter((name) => name.startsWith(place(prefix)))
    .map((name) => name.slice(place("").length));

// A field that comes back as it was left.
export function kept(control, key) {
  control.value = recall(key) ?? control.value;
  control.addEventListener("input", () => remember(key, control.value));
  return control;
}
