// Building elements. Strings always become text, never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties A string is the class.
 * @param {...Child} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  return fill(element, ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
  return parent;
}

/**
 * Like `fill`, but leaves the selection alone if nothing has changed, and the focus in any case.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const fresh = fill(/** @type {Element} */ (parent.cloneNode()), ...children);
  if (fresh.isEqualNode(parent)) return;
  const focused = document.activeElement;
  parent.replaceChildren(...fresh.childNodes);
  if (focused?.isConnected) return;
  [...parent.querySelectorAll("a"), ...parent.querySelectorAll("button")]
    .find((control) => control.isEqualNode(focused))
    ?.focus({ preventScroll: true });
}

/**
 * The only place where markup enters the page: Markdown that the gateway has rendered.
 * @param {string} html
 */
export function prose(html) {
  const element = Object.assign(h("div", "prose"), { innerHTML: html });
  for (const link of element.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
    if (!link.textContent) link.textContent = link.href;
  }
  return element;
}
