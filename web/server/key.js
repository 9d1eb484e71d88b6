// The API key: in localStorage if it is to be remembered, and otherwise in sessionStorage.

// Servers with different prefixes share an origin, and must not get each other's keys.
const NAME = `quoll.key ${location.pathname}`;

function read() {
  try {
    return sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME) ?? "";
  } catch {
    return "";
  }
}

let key = read();

export const apiKey = () => key;

/**
 * @param {string} value empty to forget the key
 * @param {boolean} [remember]
 */
export function setApiKey(value, remember = false) {
  key = value;
  try {
    localStorage.removeItem(NAME);
    sessionStorage.removeItem(NAME);
    if (value) (remember ? localStorage : sessionStorage).setItem(NAME, value);
  } catch {
    // It still holds for this page.
  }
}
