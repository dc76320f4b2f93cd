// Builds elements. Strings become text nodes, so nothing from a user or the server is ever parsed as markup.

export const find = (selector) => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") {
      for (const [property, setting] of Object.entries(value)) element.style.setProperty(property, setting);
    } else if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (value !== false) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const icon = (name, style = {}) =>
  svg("svg", { class: "icon", "aria-hidden": "true", style }, svg("use", { href: `#icon-${name}` }));

// Unlike `disabled`, this keeps the focus, and lets a press ask why.
export const setEnabled = (button, isEnabled) => button.setAttribute("aria-disabled", !isEnabled);

// Never rounds a chance to certainty.
export function percent(fraction) {
  if (fraction > 0 && fraction < 0.005) return "<1%";
  return fraction >= 0.995 && fraction < 1 ? ">99%" : `${Math.round(100 * fraction)}%`;
}

export const signed = (number, digits = 0) => (number < 0 ? "−" : "+") + Math.abs(number).toFixed(digits);
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capitalised(text).replace(/(?<![.?])$/, ".");
export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
