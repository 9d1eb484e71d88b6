// Parts of the Models and Status views.

import { h } from "../base/dom.js";
import { icon } from "../base/icons.js";
import { server } from "../server/state.js";
import { emptyState, spinner } from "./controls.js";

/** @import { Child } from "../base/dom.js" */

/**
 * @param {string} title
 * @param {string} lead
 * @param {...Child} content
 */
export const section = (title, lead, ...content) =>
  h(
    "section",
    { "aria-label": title, "data-key": title },
    h("h2", {}, title),
    lead && h("p", {}, lead),
    ...content,
  );

/** Stands in for a view while the server cannot be asked. The banner says why. */
export function unavailable() {
  if (server.connection === "locked")
    return emptyState(icon("key"), "Locked", "Enter the API key to see this.");
  if (server.connection === "failing")
    return emptyState(icon("warning"), "No answer", "This will appear when the server is back.");
  return emptyState(spinner(), "Waiting for the server");
}
