// Describes elements as data and patches the document to match. Text only ever becomes a text
// node, so nothing from Redis can turn into markup. Patching in place keeps focus, selection and
// a click in progress intact while the page refreshes.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */
/** @typedef {{ tag: string, attributes: Attributes, children: Child[] }} Description */
/** @typedef {Description | string | null | false} Child */

const SVG = "http://www.w3.org/2000/svg";

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {Description}
 */
export function el(tag, attributes, ...children) {
  return { tag, attributes, children };
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Makes `children` the content of `parent`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function render(parent, ...children) {
  const wanted = children.filter((child) => child !== null && child !== false);
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    const node = typeof child === "string" ? patchText(old, child) : patchElement(parent, old, child);
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {ChildNode | undefined} old
 * @param {string} text
 */
function patchText(old, text) {
  if (!(old instanceof Text)) return new Text(text);
  if (old.data !== text) old.data = text;
  return old;
}

/**
 * @param {Element} parent
 * @param {ChildNode | undefined} old
 * @param {Description} description
 */
function patchElement(parent, old, { tag, attributes, children }) {
  const namespace = tag === "svg" ? SVG : parent.namespaceURI;
  const node = old instanceof Element && old.localName === tag ? old : document.createElementNS(namespace, tag);
  for (const name of node.getAttributeNames()) {
    // `open` is the reader's to set, by unfolding a <details>.
    if (!(name in attributes) && name !== "open") node.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) node.removeAttribute(name);
    else if (node.getAttribute(name) !== String(value)) node.setAttribute(name, String(value));
  }
  render(node, ...children);
  return node;
}
