// Draws the looks of a scene's legend.

import { html, svg } from "./dom.js";

export const colourOf = (look) => `light-dark(${look.light}, ${look.colour})`;

// In a unit cell.
export function shapesOf(look) {
  if (!look.shapes.length) return [svg("circle", { cx: 0.5, cy: 0.5, r: 0.35, style: { fill: colourOf(look) } })];
  return look.shapes.map(({ kind, points, colour }) => {
    if (kind === "polygon") return svg("polygon", { points: points.join(" "), fill: colour, stroke: colour });
    const [[cx, cy], [rx, ry]] = points;
    return svg("ellipse", { cx, cy, rx, ry, fill: colour });
  });
}

export function swatch(look) {
  const plain = svg("rect", { x: 0.15, y: 0.15, width: 0.7, height: 0.7, rx: 0.18, style: { fill: colourOf(look) } });
  return svg("svg", { class: "swatch", viewBox: "0 0 1 1", "aria-hidden": "true" }, look.shapes.length ? shapesOf(look) : plain);
}

export function legendItems(legend) {
  const named = Object.values(legend).filter((look) => look.name);
  return named.map((look) => html("li", {}, swatch(look), look.name));
}
