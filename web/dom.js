// Builds and updates the page's elements. Text only ever becomes text nodes, so nothing in an event can be markup.

const SVG_TAGS = new Set(['svg', 'path', 'text']);
const HANDLERS = ['onclick', 'onsubmit', 'oninput', 'onchange'];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// `h('p.note', { title }, 'text')`. The attributes may be left out, and so are children that are false or missing.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag || 'div');
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.classList.add(...classes.filter(Boolean));
  element.append(...present(rest));
  return element;
}

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  // Whether details are open is the user's choice.
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== 'open') node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value && name !== 'open') node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = fresh[name];
  if (!node.hasAttribute('data-drawn')) render(node, [...fresh.childNodes]);
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ''}`;

// Changes only what differs, which keeps the focus, the selection and what has been typed. An element with a `data-key`
// is matched by that, and the children of one with `data-drawn` are left alone.
export function render(parent, ...children) {
  const unused = Map.groupBy(parent.childNodes, keyOf);
  const nodes = present(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const node = unused.get(keyOf(fresh))?.shift();
    if (node) update(node, fresh);
    return node ?? fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}
