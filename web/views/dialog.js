import { h } from "../base/dom.js";
import { messageOf } from "../base/format.js";
import { button, callout } from "./controls.js";

/** @import { Child } from "../base/dom.js" */

/**
 * @typedef {object} Dialog
 * @property {string} title
 * @property {Child} content
 * @property {string} action the label of the main button
 * @property {() => unknown} submit if it throws, the dialog stays open and shows why
 * @property {boolean} [dangerous] Enter then cancels
 */

/** @param {Dialog} options */
export function showDialog({ title, content, action, submit, dangerous = false }) {
  const fault = h("div", { hidden: true });
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await submit();
      dialog.close();
    } catch (error) {
      fault.replaceChildren(callout("error", messageOf(error)));
      fault.hidden = false;
    }
  }
  const buttons = h(
    "div",
    { class: "buttons" },
    button("Cancel", () => dialog.close(), { autofocus: dangerous }),
    h("button", { class: dangerous ? "button danger" : "button primary" }, action),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("form", { onsubmit }, h("h2", {}, title), content, fault, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {string} label
 * @param {HTMLElement} input
 */
export const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);

/**
 * @param {HTMLInputElement} input a checkbox
 * @param {string} label
 */
export const tickBox = (input, label) => h("label", { class: "tick-box" }, input, label);
