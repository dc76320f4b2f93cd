// The value through a game.

import { svg } from "./dom.js";

const WIDTH = 400, HEIGHT = 96, LEFT = 36, RIGHT = 8, TOP = 8, BOTTOM = 8;

export function valueChart(values, turn, onPick) {
  const low = Math.min(0, ...values), high = Math.max(low + 0.01, 0, ...values);
  const stride = (WIDTH - LEFT - RIGHT) / Math.max(1, values.length - 1);
  const x = (index) => LEFT + index * stride;
  const y = (value) => TOP + ((high - value) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const points = values.map((value, index) => `${x(index)},${y(value)}`).join(" ");

  const levels = [low, high].flatMap((level) => [
    svg("line", { class: "level", x1: LEFT, x2: WIDTH - RIGHT, y1: y(level), y2: y(level) }),
    svg("text", { x: LEFT - 6, y: y(level) }, level.toFixed(Math.abs(level) < 10 ? 2 : 0)),
  ]);
  const targets = values.map((value, index) =>
    svg("rect", { x: x(index) - stride / 2, width: stride, height: HEIGHT, onclick: () => onPick(index) },
      svg("title", {}, `Turn ${index}: ${value.toFixed(3)}`)));
  const marker = turn < values.length && [
    svg("line", { class: "now", x1: x(turn), x2: x(turn), y1: TOP, y2: HEIGHT - BOTTOM }),
    svg("circle", { cx: x(turn), cy: y(values[turn]), r: 4 }),
  ];
  return svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The value at each turn" },
    levels,
    svg("polygon", { points: `${x(0)},${y(0)} ${points} ${x(values.length - 1)},${y(0)}` }),
    svg("polyline", { points }),
    marker,
    targets);
}
