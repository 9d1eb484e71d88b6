// Builds and updates elements. Strings always become text nodes, so nothing here can make markup of them.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, any>} Attributes */

/** The handlers that `patch` carries over. */
const HANDLERS = /** @type {const} */ (["onclick", "onchange"]);

/** @param {Child[]} children */
const nodesOf = (children) =>
  children.flat().flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));

/**
 * @template {Element & ElementCSSInlineStyle} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (typeof value === "function") Object.assign(element, { [name]: value });
    // The content security policy forbids style attributes, and allows the object model.
    else if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * An HTML element. Attributes and children that are false or missing are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {HTMLElement} target
 * @param {HTMLElement} source
 */
function patchElement(target, source) {
  for (const name of target.getAttributeNames()) if (!source.hasAttribute(name)) target.removeAttribute(name);
  for (const { name, value } of source.attributes) {
    if (target.getAttribute(name) === value) continue;
    if (name === "style") target.style.cssText = value;
    else target.setAttribute(name, value);
  }
  for (const name of HANDLERS) Object.assign(target, { [name]: source[name] });
  patch(target, ...source.childNodes);
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof HTMLElement ? node.dataset.key : ""}`;

/**
 * Gives `parent` these children by changing the ones that it has, so that focus, selection and a click in
 * progress survive. An element with a `data-key` only ever stands for one with the same key.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const wanted = nodesOf(children);
  wanted.forEach((source, index) => {
    const target = parent.childNodes[index];
    if (!target) parent.append(source);
    else if (identity(target) !== identity(source)) target.replaceWith(source);
    else if (target instanceof Text) patchText(target, source.nodeValue ?? "");
    else patchElement(/** @type {HTMLElement} */ (target), /** @type {HTMLElement} */ (source));
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Text} node
 * @param {string} text
 */
function patchText(node, text) {
  if (!text.startsWith(node.data)) node.data = text;
  else if (text.length > node.length) node.appendData(text.slice(node.length)); // keeps a selection
}
