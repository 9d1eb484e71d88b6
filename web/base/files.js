// Moves data between the page, the disk and the clipboard.

import { h } from "./dom.js";

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
export function toDataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/**
 * @param {string} url
 * @returns {Blob | undefined} nothing unless it is a data URL in base64
 */
export function fromDataUrl(url) {
  const header = /^data:([^;,]*);base64,/.exec(url);
  if (!header) return undefined;
  try {
    const text = atob(url.slice(header[0].length));
    const data = new Uint8Array(text.length);
    for (let i = 0; i < text.length; ++i) data[i] = text.charCodeAt(i);
    return new Blob([data], { type: header[1] });
  } catch {
    return undefined;
  }
}

/**
 * @param {Blob} blob
 * @param {string} name
 */
export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Asks for files, and calls `take` unless the user cancels.
 * @param {{accept?: string, multiple?: boolean}} options
 * @param {(files: File[]) => void} take
 */
export function chooseFiles(options, take) {
  const input = h("input", { type: "file", ...options, onchange: () => take([...(input.files ?? [])]) });
  input.click();
}

/** @param {string} text */
export async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that comes from another machine without TLS has only the older way.
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  const field = h("textarea", { class: "unseen", readonly: true }, text);
  document.body.append(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused?.focus();
  if (!copied) throw new Error("The browser does not let this page copy. Select the text and copy it.");
}
