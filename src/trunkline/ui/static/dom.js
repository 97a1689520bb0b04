// Builds and updates elements. Nothing here parses markup, so text can only ever be text.

const SVG_TAGS = new Set(["svg", "g", "rect", "title"]);
const HANDLERS = ["onclick", "onsubmit", "ontoggle", "onkeydown"];
// These cannot be seen, or would hide or reorder the text around them.
const UNSEEN = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
// Emoji, and words in some scripts, are written with these.
const JOINS = /(?<=\p{Emoji})\ufe0f|(?<=[^\0-\u052f\p{Cf}\p{P}\p{Z}])[\u200c\u200d]/uy;

function spelledOut(character, offset, text) {
  JOINS.lastIndex = offset;
  if (JOINS.test(text)) return character;
  const code = character.codePointAt(0).toString(16);
  return code.length > 4 ? `\\u{${code}}` : `\\u${code.padStart(4, "0")}`;
}

const isGiven = (value) => value != null && value !== false;

function nodesOf(children) {
  const nodeOf = (it) => (it instanceof Node ? it : new Text(String(it).replace(UNSEEN, spelledOut)));
  return children.flat(Infinity).filter(isGiven).map(nodeOf);
}

/** `h("p.quiet", {title: "…"}, "text")`. A `key` names an element among its siblings, for `patch`. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || typeof value === "function") element[name] = value;
    else if (isGiven(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/** Changes only what differs, so that focus, selections and half-typed notes survive an update. */
function patch(parent, ...children) {
  const old = byIdentity([...parent.childNodes]);
  const wanted = byIdentity(nodesOf(children));
  const lingering = new Set();
  for (const [identity, node] of old) {
    if (wanted.has(identity)) continue;
    // An item that has left its list stays for as long as the user is in it.
    if (node.key !== undefined && node.contains(document.activeElement)) lingering.add(node);
    else node.remove();
  }
  let cursor = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    const node = old.get(identity) ?? fresh;
    if (node !== fresh) {
      update(node, fresh);
      while (lingering.has(cursor)) cursor = cursor.nextSibling;
    }
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

/** Like `patch`, for a whole region: an element loses focus if it has to move. */
export function show(region, ...children) {
  const focused = document.activeElement;
  patch(region, ...children);
  if (focused !== document.activeElement) {
    (focused.isConnected ? focused : document.querySelector("h1")).focus({ preventScroll: true });
  }
}

function byIdentity(nodes) {
  const counts = new Map();
  const identityOf = (node) => {
    if (node.key !== undefined) return `${node.nodeName} key ${node.key}`;
    counts.set(node.nodeName, (counts.get(node.nodeName) ?? 0) + 1);
    return `${node.nodeName} ${counts.get(node.nodeName)}`;
  };
  return new Map(nodes.map((node) => [identityOf(node), node]));
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue; // What is open is up to the user.
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = fresh[name];
  patch(node, [...fresh.childNodes]);
}
