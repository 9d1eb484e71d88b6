// Small parts that several views share.

import { h } from "../base/dom.js";
import { copyText } from "../base/files.js";
import { share } from "../base/format.js";
import { icon } from "../base/icons.js";
import { announce } from "./notices.js";

/** @import { Attributes, Child } from "../base/dom.js" */
/** @import { IconName } from "../base/icons.js" */
/** @typedef {(event: MouseEvent) => unknown} Action */

/**
 * @param {Child} label
 * @param {Action} onclick
 * @param {Attributes} [attributes]
 */
export const button = (label, onclick, attributes) =>
  h("button", { type: "button", class: "button", onclick, ...attributes }, label);

/**
 * @param {IconName} name
 * @param {string} label
 * @param {Action} onclick
 * @param {Attributes} [attributes]
 */
export const iconButton = (name, label, onclick, attributes) =>
  button(icon(name), onclick, { class: "icon-button", "aria-label": label, title: label, ...attributes });

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  /** @param {MouseEvent} event */
  async function copy(event) {
    const target = /** @type {HTMLElement} */ (event.currentTarget);
    await copyText(text());
    announce("Copied.");
    target.replaceChildren(icon("check"));
    setTimeout(() => target.replaceChildren(icon("copy")), 1500);
  }
  return iconButton("copy", label, copy);
}

export const spinner = () => h("span", { class: "spinner" });

/**
 * @param {string} label
 * @param {number} done
 * @param {number} total
 * @param {"progressbar" | "meter"} [role]
 */
export function bar(label, done, total, role = "progressbar") {
  const value = 100 * share(done, total);
  return h(
    "span",
    { class: "bar", role, "aria-label": label, "aria-valuenow": Math.round(value) },
    h("span", { style: { width: `${value}%` } }),
  );
}

/**
 * @param {"error" | "note"} tone
 * @param {Child} text
 * @param {Child} [action]
 */
export const callout = (tone, text, action) =>
  h(
    "div",
    { class: `callout ${tone}`, role: tone === "error" && "alert" },
    icon("warning"),
    h("p", {}, text),
    action,
  );

/**
 * What a view shows in place of its content.
 * @param {Child} picture
 * @param {string} title
 * @param {Child} [text]
 * @param {Child} [action]
 */
export const emptyState = (picture, title, text, action) =>
  h("div", { class: "empty" }, picture, h("h2", {}, title), text && h("p", {}, text), action);

export const logo = () => h("img", { class: "logo", src: "ui/logo.svg", alt: "" });
