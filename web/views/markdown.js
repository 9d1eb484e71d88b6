// Shows a model's text as it grows. Only the blocks that have changed are built again.

import { h, patch } from "../base/dom.js";
import { copyButton } from "./controls.js";
import { hasMarkdown, highlighted, markdownBlocks, safeBlock } from "./libraries.js";

/**
 * @param {string} code
 * @param {string} language
 * @param {string} [caption]
 */
export const codeBlock = (code, language, caption = language) =>
  h(
    "div",
    { class: "code-block" },
    h(
      "div",
      {},
      h("span", {}, caption),
      copyButton("Copy the code", () => code),
    ),
    h("pre", { tabindex: 0 }, h("code", {}, highlighted(code, language))),
  );

/** @param {string} html */
function nodesOf(html) {
  const fragment = safeBlock(html);
  for (const pre of fragment.querySelectorAll("pre"))
    pre.replaceWith(codeBlock((pre.textContent ?? "").replace(/\n$/, ""), pre.dataset.language ?? ""));
  return [...fragment.childNodes];
}

export class Markdown {
  element = h("div", { class: "markdown" });
  #text = "";
  /**
   * The HTML that each child of the element was made from.
   * @type {string[]}
   */
  #blocks = [];

  /** @param {string} text */
  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    try {
      if (hasMarkdown) return this.#showBlocks(markdownBlocks(text));
    } catch {
      // marked runs out of stack on text that is nested deeply enough.
    }
    this.#blocks = [];
    patch(this.element, h("div", {}, h("p", { class: "verbatim" }, text)));
  }

  /** @param {string[]} blocks */
  #showBlocks(blocks) {
    const { children } = this.element;
    blocks.forEach((html, i) => {
      if (html !== this.#blocks[i]) patch(children[i] ?? this.element.appendChild(h("div")), nodesOf(html));
    });
    while (children.length > blocks.length) children[blocks.length].remove();
    this.#blocks = blocks;
  }
}
